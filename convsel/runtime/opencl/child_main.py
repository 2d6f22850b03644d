"""What the process of a `Child` runs. It is started by path, and imports nothing of convsel's."""

import os
import pickle
import sys
from contextlib import suppress

import pyopencl as cl


def identity(device: cl.Device) -> tuple[str, ...]:
    """What tells a device and its driver from others."""
    return device.name, device.platform.name, device.version, device.driver_version


def serve() -> None:
    """Answer each request with a program's binary, or with some data after its kernel has run."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # drivers print
    with suppress(ImportError):
        import resource  # Windows has none

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # an abort is an answer, and no fault
    wanted, found = pickle.load(sys.stdin.buffer), []
    for platform in cl.get_platforms():
        with suppress(cl.Error):
            found += [device for device in platform.get_devices() if identity(device) == wanted]
    context = cl.Context(found[:1])
    answer = b""
    while True:
        pickle.dump(answer, answers)
        answers.flush()
        source, options, wants_binary, data = pickle.load(sys.stdin.buffer)
        program = cl.Program(context, source)
        program.get_info(cl.program_info.NUM_DEVICES)  # any question turns pyopencl's cache off
        program.build(options)
        answer = program.binaries[0] if wants_binary else _run(program, data) if data else b""


def _run(program: cl.Program, data: bytes) -> bytes:
    queue, result = cl.CommandQueue(program.context), bytearray(data)
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    (kernel,), buffer = program.all_kernels(), cl.Buffer(queue.context, flags, hostbuf=data)
    kernel.set_arg(0, buffer)
    cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,))
    cl.enqueue_copy(queue, result, buffer)
    return bytes(result)


if __name__ == "__main__":
    serve()
