"""Everything that convsel raises on purpose."""


class ConvselError(Exception):
    """The base of all convsel errors."""


class ArgumentError(ConvselError, ValueError):
    """An argument is wrong, or the arguments do not describe a convolution."""


class UnsupportedError(ArgumentError):
    """The convolution is valid, but none of the allowed methods can run it."""


class StateError(ConvselError, RuntimeError):
    """A layer was used before it had a configuration or its data."""


class DeviceError(ConvselError, RuntimeError):
    """An OpenCL device failed, or cannot be used from this process."""


class BuildError(DeviceError):
    """A device's compiler refused the file at `path`."""

    path = ""


class AccuracyError(ConvselError, AssertionError):
    """A result breaks the accuracy contract."""
