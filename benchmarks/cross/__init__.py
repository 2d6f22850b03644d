"""Checks of the kernels for hardware that is not present, with its compilers and an emulator."""
