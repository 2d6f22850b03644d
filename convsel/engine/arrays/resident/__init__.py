"""Filters of arrays that lie on a GPU, in the memory of CuPy, PyTorch or JAX."""
