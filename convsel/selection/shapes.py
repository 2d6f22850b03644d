"""The facts that a variant is planned for. A CPU also runs the portable GPU variants."""

from dataclasses import replace

from convsel.problem.device_facts import DeviceFacts

_PORTABLE_LOCAL = 48 * 1024


def portable(facts: DeviceFacts) -> DeviceFacts:
    """A device as plain OpenCL C sees it."""
    return replace(facts, tensor_cores=False, local_bytes=min(facts.local_bytes, _PORTABLE_LOCAL))


def gpu_shaped(facts: DeviceFacts) -> DeviceFacts:
    """A CPU as the GPU variants see it, so that they can be pinned and tested there."""
    return replace(
        portable(facts),
        kind="gpu",
        compute_units=max(facts.compute_units, 32),
        max_group_size=min(facts.max_group_size, 256),
    )


def shapes_of(facts: DeviceFacts) -> list[DeviceFacts]:
    """Those that are offered first. A CPU's own variants need loops of any length."""
    if facts.kind != "cpu":
        return [facts]
    return [gpu_shaped(facts)] if facts.max_loop_rounds else [facts, gpu_shaped(facts)]
