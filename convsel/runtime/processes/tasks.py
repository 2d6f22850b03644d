"""Functions that run in a worker process.

They are sent to it by value and import nothing of convsel's, so that a worker which only builds
programs starts several times sooner.
"""

import multiprocessing
import os
import signal
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyopencl as cl


def initialize(log: str, parent: int) -> None:
    """Send all output to a file, leave Ctrl-C to the parent, and exit when the parent has."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with open(log, "ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    with suppress(ImportError):
        import resource  # Windows has none

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash is expected, and is reported

    def exit_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=exit_with_parent, daemon=True).start()


def open_device(identity: tuple[str, ...]) -> None:
    """Create the OpenCL context that `build_program` uses."""
    import pyopencl as cl

    found = []
    for platform in cl.get_platforms():
        with suppress(cl.Error):
            found += [each for each in platform.get_devices() if identity_of(each) == identity]
    # A function that is sent by value has new globals at each call, so the process holds it.
    vars(multiprocessing.current_process())["opencl_context"] = cl.Context(found[:1])


def identity_of(device: "cl.Device") -> tuple[str, ...]:
    """The strings that tell a device and its driver from all others."""
    return device.name, device.platform.name, device.version, device.driver_version


def build_program(source: str, options: list[str], wants_binary: bool, data: bytes = b"") -> bytes:
    """Build a program. Return its binary, or `data` after its only kernel has run on it once."""
    import pyopencl as cl

    context = vars(multiprocessing.current_process())["opencl_context"]
    program = cl.Program(context, source)
    program.get_info(cl.program_info.NUM_DEVICES)  # any query turns pyopencl's cache off
    program.build(options)
    if not data:
        return bytes(program.binaries[0]) if wants_binary else b""
    queue, result = cl.CommandQueue(context), bytearray(data)
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    (kernel,), buffer = program.all_kernels(), cl.Buffer(context, flags, hostbuf=data)
    kernel.set_arg(0, buffer)
    cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,))
    cl.enqueue_copy(queue, result, buffer)
    return bytes(result)
