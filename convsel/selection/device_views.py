"""Views of a device's facts, which variants are planned for. A CPU also runs GPU variants."""

from dataclasses import replace

from convsel.errors import UnsupportedError
from convsel.problem.device_facts import DeviceFacts

_PORTABLE_LOCAL = 48 * 1024


def portable(facts: DeviceFacts) -> DeviceFacts:
    """The device without the features that plain OpenCL C cannot use."""
    local_bytes = min(facts.local_bytes, _PORTABLE_LOCAL)
    return replace(facts, tensor_cores=False, local_bytes=local_bytes, dots=(), dot_extension="")


def for_doubles(facts: DeviceFacts) -> DeviceFacts:
    """The device for F64: half as many values fit, and no vector has fewer than four lanes."""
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
    """A CPU described as a GPU, so that GPU variants can be pinned and tested on it."""
    return replace(
        portable(facts),
        kind="gpu",
        dot_extension=facts.dot_extension,
        compute_units=max(facts.compute_units, 32),
        max_group_size=min(facts.max_group_size, 256),
    )


def device_views(facts: DeviceFacts) -> list[DeviceFacts]:
    """The views of a device, the default first. CPU variants need loops of any length."""
    if facts.kind != "cpu":
        return [facts]
    return [as_gpu(facts)] if facts.max_loop_rounds else [facts, as_gpu(facts)]
