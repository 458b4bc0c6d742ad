"""What a process chooses for its arrays. Importing this imports no framework."""

cuda_kernels = True


def set_cuda_kernels(enabled: bool) -> None:
    """Sets whether arrays on CUDA take upsweep's kernels, as at first, or their framework's operations.

    JAX reads the setting when it compiles a function.
    """
    global cuda_kernels
    if not isinstance(enabled, bool):
        raise TypeError(f"enabled is {enabled!r}, but must be True or False")
    cuda_kernels = enabled
