"""FFT: overlap-save convolution, with the filters' spectra prepared once."""

from collections.abc import Iterator

from convsel.methods.fft.in_numpy import NumpyFft
from convsel.methods.fft.planes import all_planes, planes, tall_planes
from convsel.methods.fft.schedule import COMPLEX_BYTES
from convsel.methods.fft.transforms import OverlapSave
from convsel.methods.method import Method
from convsel.plan.variant import Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem

_GPU_UNIT = 8


def _rejection(p: ConvProblem) -> str | None:
    if p.data_type.is_quantized:
        return "its transforms are not exact, so it takes no quantized data"
    if p.is_strided:
        return f"it needs stride 1, not {'x'.join(str(axis.stride) for axis in p.axes)}"
    return None


def _unit(facts: DeviceFacts) -> int:
    """What a plane's sides are multiples of."""
    return facts.vector_width if facts.kind == "cpu" else _GPU_UNIT


def _variants(p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
    if facts.kind == "numpy":
        return [NumpyFft()]
    cpu, unit = facts.kind == "cpu", _unit(facts)
    found = planes(p, unit, 0 if cpu else facts.local_bytes // COMPLEX_BYTES)
    found += tall_planes(p, unit, found) if cpu else []
    return [OverlapSave(plane, cpu) for plane in found]


def _unlisted(p: ConvProblem, facts: DeviceFacts) -> Iterator[Variant]:
    if facts.kind != "numpy":
        yield from (OverlapSave(each, facts.kind == "cpu") for each in all_planes(p, _unit(facts)))
    if facts.kind == "cpu":
        yield from (OverlapSave(each, True) for each in all_planes(p, _unit(facts), tall=True))


METHOD = Method(ConvolutionMethod.FFT, _variants, _rejection, _unlisted, error_follows="block")
