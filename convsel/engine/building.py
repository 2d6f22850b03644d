"""Building a plan, and choosing again when the driver refuses it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeVar

from convsel.engine.checking import (
    CheckedExecutable,
    ConvolutionCheck,
    FusedCheck,
    Verifier,
    is_checking,
)
from convsel.errors import GroupTooLarge, KernelFault, UnsupportedError
from convsel.graph.target import Target
from convsel.plan.plan import Plan
from convsel.runtime.device import Device
from convsel.runtime.dispatch import build_plan
from convsel.runtime.executable import ErrorHandler, Executable, unreported

_Choice = TypeVar("_Choice")
_Built = TypeVar("_Built")


def build(
    device: Device,
    plan: Plan,
    on_fault: ErrorHandler = unreported,
    checks: Mapping[str, ConvolutionCheck | FusedCheck] | None = None,
    verify: Verifier | None = None,
) -> Executable:
    """Build a plan. The checks are made at every run, but only under CONVSEL_CHECK."""
    if is_checking(device):
        return CheckedExecutable(device, plan, on_fault, checks or {}, verify)
    return build_plan(device, plan, on_fault)


def build_or_choose_again(
    target: Target,
    choose: Callable[[Target], _Choice],
    build_choice: Callable[[_Choice], _Built],
    vendor_variants: Callable[[_Choice], list[str]],
) -> tuple[_Choice, _Built, list[str]]:
    """Choose for a target and build that, narrowing the target for as long as the driver refuses.

    `vendor_variants` names those of a choice that are not plain OpenCL C and may be replaced.
    The third result says what was left out, and why.
    """
    notes: list[str] = []
    while True:
        try:
            choice = choose(target)
        except UnsupportedError as error:
            raise UnsupportedError("; ".join([str(error), *notes])) if notes else error from None
        try:
            return choice, build_choice(choice), notes
        except GroupTooLarge as refusal:
            if refusal.largest >= target.facts.max_group_size:  # a method that ignores the facts
                raise
            target = replace(target, facts=replace(target.facts, max_group_size=refusal.largest))
            notes.append(f"larger work-groups were left out, as {refusal}")
        except KernelFault:
            if target.portable or not (names := vendor_variants(choice)):
                raise
            target = replace(target, portable=True)
            whose = "NVIDIA's" if target.facts.tensor_cores else "the dot-product"
            notes.append(
                f"{whose} variants were left out, as {' or '.join(names)} did not build on this"
                " driver"
            )
