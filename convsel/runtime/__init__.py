"""The only user of pyopencl: devices, programs, memory, and running a plan."""
