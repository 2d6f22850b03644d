"""The facts that a variant is planned for. A CPU also runs the portable GPU variants."""

from dataclasses import replace

from convsel.errors import UnsupportedError
from convsel.problem.device_facts import DeviceFacts

_PORTABLE_LOCAL = 48 * 1024


def portable(facts: DeviceFacts) -> DeviceFacts:
    """A device as plain OpenCL C sees it."""

    local_bytes = min(facts.local_bytes, _PORTABLE_LOCAL)

    return replace(facts, tensor_cores=False, local_bytes=local_bytes, dots=(), dot_extension="")


def for_doubles(facts: DeviceFacts) -> DeviceFacts:
    """A device as F64 sees it: half as many values fit, and no kernel has under four lanes."""

    if not facts.doubles:
        raise UnsupportedError(
            f"{facts.name} has no doubles, so it cannot run F64; cast the tensors with"
            " .astype('float32')"
        )

    return replace(
        facts,
        vector_width=max(facts.vector_width // 2, 4),
        vector_registers=facts.vector_registers if facts.vector_width > 4 else 16,
        local_bytes=facts.local_bytes // 2,
        tensor_cores=False,
    )


def as_gpu(facts: DeviceFacts) -> DeviceFacts:
    """A CPU as the GPU variants see it, so that they can be pinned and tested there."""

    return replace(
        portable(facts),
        kind="gpu",
        dot_extension=facts.dot_extension,
        compute_units=max(facts.compute_units, 32),
        max_group_size=min(facts.max_group_size, 256),
    )


def device_views(facts: DeviceFacts) -> list[DeviceFacts]:
    """Those that are offered first. A CPU's own variants need loops of any length."""

    if facts.kind != "cpu":
        return [facts]

    return [as_gpu(facts)] if facts.max_loop_rounds else [facts, as_gpu(facts)]
