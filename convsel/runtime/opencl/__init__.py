"""Running plans through OpenCL: devices, programs, memory and launches."""
