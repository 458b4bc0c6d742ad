"""What a process chooses for its arrays. Importing this imports no framework."""

cuda_kernels = False


def set_cuda_kernels(enabled: bool) -> None:
    """Sets whether arrays on CUDA take upsweep's kernels. At first they take their framework's operations.

    The kernels have been tested in simulation only. `make test-cuda` tries them on your GPU.
    JAX reads the setting when it compiles a function.
    """
    global cuda_kernels
    if not isinstance(enabled, bool):
        raise TypeError(f"enabled is {enabled!r}, but must be True or False")
    cuda_kernels = enabled
