"""The facts of a `target=`, which is hardware that need not be present."""

import re

from convsel.errors import ArgumentError
from convsel.problem.device_facts import DeviceFacts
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
    model = name.removeprefix("mali-").removeprefix("immortalis-").upper()
    if model not in MALI_TARGETS:
        known = ", ".join([*PROFILES, *(f"mali-{each.lower()}" for each in MALI_TARGETS)])
        raise ArgumentError(f"unknown target {target!r}; choose from {known}")
    return DeviceFacts(
        f"Mali-{model}", "gpu", compute_units=8, local_bytes=32 * 1024, mali_target=model
    )
