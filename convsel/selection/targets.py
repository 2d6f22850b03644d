"""The facts of a `target=`, which is hardware that need not be present."""

import re
from dataclasses import replace

from convsel.errors import ArgumentError
from convsel.problem.device_facts import MOBILE_REGISTERS, MOST_REGISTERS, DeviceFacts
from convsel.selection.profiles import PROFILES, load_profile

MALI_TARGETS = (
    *("UNKNOWN", "MIDGARD", "T600", "T700", "T800"),
    *("BIFROST", "G71", "G72", "G51", "G51BIG", "G51LIT", "G31", "G76", "G52", "G52LIT"),
    *(
        "VALHALL",
        "G77",
        "G57",
        "G78",
        "G68",
        "G78AE",
        "G710",
        "G610",
        "G510",
        "G310",
        "G715",
        "G615",
    ),
    *("FIFTHGEN", "G720", "G620"),
)

_WITHOUT_DOT_PRODUCTS = {"UNKNOWN", "MIDGARD", "T600", "T700", "T800", "BIFROST", "G71", "G72"}

# OpenCL has no query for these. An Adreno has more, but then runs too few waves to hide its loads.
# Apple's has 128, but Mesa spills before it has used them all.
_REGISTERS = {
    r"Mali|Immortalis|Adreno|QUALCOMM|^FD\d": MOBILE_REGISTERS,
    r"Apple": 112,
    r"Intel": 128,
}


def registers_of(device_name: str) -> int:
    """The registers that a work-item can use on the GPU of that name."""
    found = (count for maker, count in _REGISTERS.items() if re.search(maker, device_name, re.I))
    return next(found, MOST_REGISTERS)


def _gpu(name: str, compute_units: int, local_kib: int) -> DeviceFacts:
    return DeviceFacts(
        name, "gpu", compute_units, local_bytes=local_kib * 1024, registers=registers_of(name)
    )


OTHER_GPUS = {
    "adreno-740": replace(_gpu("Adreno 740", 6, 32), doubles=False, dot_extension="KHR"),
    "apple-m1": replace(_gpu("Apple M1", 8, 32), doubles=False),
    "intel-xe": replace(_gpu("Intel Iris Xe", 96, 64), doubles=False, dot_extension="KHR"),
    "amd-rdna3": _gpu("AMD RDNA 3", 48, 64),
}
"""The GPUs that are targets without a profile of their own, other than the Malis."""


def mali_target_of(device_name: str) -> str | None:
    """ACL's target for an OpenCL device's name, or None if it is no Mali."""
    found = re.search(r"(?:MALI|IMMORTALIS)-(\w+)", device_name.upper())
    if found is None:
        return None
    if found[1] in MALI_TARGETS:
        return found[1]
    return "MIDGARD" if found[1].startswith("T") else "FIFTHGEN"


def target_facts(target: str) -> DeviceFacts:
    """The facts for a `target=` argument."""
    name = target.lower() if isinstance(target, str) else ""
    if name in PROFILES:
        return load_profile(name).facts
    if name in OTHER_GPUS:
        return OTHER_GPUS[name]
    model = name.removeprefix("mali-").removeprefix("immortalis-").upper()
    if model not in MALI_TARGETS:
        known = ", ".join(
            [*PROFILES, *OTHER_GPUS, *(f"mali-{each.lower()}" for each in MALI_TARGETS)]
        )
        raise ArgumentError(f"unknown target {target!r}; choose from {known}")
    return replace(
        _gpu(f"Mali-{model}", 8, 32),
        mali_target=model,
        local_is_global=True,
        halves=True,
        dot_extension="" if model in _WITHOUT_DOT_PRODUCTS else "ARM",
    )
