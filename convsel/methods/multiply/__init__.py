"""The matrix multiply that GEMM, INDIRECT and WINOGRAD share, and its packed weights."""
