"""The gradient of the weights: the kernels of GEMM and DIRECT, and what every method shares."""
