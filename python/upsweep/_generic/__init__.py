"""What is written once for PyTorch and JAX.

`xp` is a framework's `_xp` module, which spells the same array operations in its terms.
"""
