"""What a process chooses for its tensors. Importing this imports no framework."""

cuda_kernels = False


def set_cuda_kernels(enabled: bool) -> None:
    """Sets whether CUDA tensors take upsweep's own kernels, or else PyTorch's operations, the default.

    The kernels have been tested in simulation only. `make test-cuda` tries them on your GPU.
    """
    global cuda_kernels
    if not isinstance(enabled, bool):
        raise TypeError(f"enabled is {enabled!r}, but must be True or False")
    cuda_kernels = enabled
