"""The only user of pyopencl: devices, programs, memory, and running a plan."""

import os

# pyopencl's own caches follow no setting of ours, and it fails where they are damaged or cannot be
# written. It reads this once, so a program that imports it first, or sets it, keeps them.
if "PYOPENCL_NO_CACHE" not in os.environ:
    os.environ["PYOPENCL_NO_CACHE"] = "1"
    try:
        import pyopencl  # noqa: F401
    finally:
        del os.environ["PYOPENCL_NO_CACHE"]
