"""NVIDIA GPUs through CUDA, so that kernels run on other libraries' memory and streams."""
