"""Views of a device's facts, which variants are planned for. A CPU also runs GPU variants."""

from dataclasses import replace

from convsel.errors import UnsupportedError
from convsel.problem.device_facts import MOST_REGISTERS, DeviceFacts

_PORTABLE_LOCAL = 48 * 1024


def portable(facts: DeviceFacts) -> DeviceFacts:
    """The device without the features that plain OpenCL C cannot use."""
    local_bytes = min(facts.local_bytes, _PORTABLE_LOCAL)
    return replace(
        facts, tensor_cores=False, local_bytes=local_bytes, dots=(), dot_extension="", halves=False
    )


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
        local_is_global=False,
        compute_units=max(facts.compute_units, 32),
        max_group_size=min(facts.max_group_size, 256),
    )


def as_mobile(facts: DeviceFacts) -> DeviceFacts:
    """Any device described as a mobile GPU, so that those variants can be pinned and tested."""
    gpu = as_gpu(facts) if facts.kind == "cpu" else facts
    # A CPU keeps subnormal halves, and NVIDIA's compiler takes the kernels' form in floats.
    halves = facts.halves or facts.kind == "cpu" or facts.tensor_cores
    return replace(gpu, tensor_cores=False, warpgroups=False, local_is_global=True, halves=halves)


def device_views(facts: DeviceFacts) -> list[DeviceFacts]:
    """The views of a device, the default first. CPU variants need loops of any length.

    A GPU with few registers is also viewed as one with many, since its variants then only spill.
    """
    if facts.kind == "numpy":
        return [facts]
    if facts.kind == "cpu":
        gpus = [as_gpu(facts), as_mobile(facts)]
        return gpus if facts.max_loop_rounds else [facts, *gpus]
    roomy = replace(facts, registers=MOST_REGISTERS, local_is_global=False)
    return list(dict.fromkeys([facts, roomy, facts if facts.is_mobile else as_mobile(facts)]))
