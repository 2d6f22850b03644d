"""DIRECT and FFT for single-channel filtering, in kernels whose sizes are all arguments.

A few programs of cl_kernels/arrays/ serve every size of array and kernel, so a new kernel size
builds nothing. That suits SciPy's functions, whose kernel is new at each call.
"""
