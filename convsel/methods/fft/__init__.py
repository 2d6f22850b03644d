"""FFT: overlap-save convolution, with the filters' spectra prepared once."""

from collections.abc import Iterator
from itertools import chain

from convsel.methods.fft.in_numpy import NumpyFft
from convsel.methods.fft.planes import all_planes, halved_planes, planes, taller_planes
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


def _units(facts: DeviceFacts) -> tuple[int, int]:
    """What a plane's sides are multiples of, and what a tall plane's height is a multiple of."""
    if facts.kind == "cpu":
        return facts.vector_width, facts.vector_width
    return _GPU_UNIT, _GPU_UNIT // 2


def _variants(p: ConvProblem, facts: DeviceFacts) -> list[Variant]:
    if facts.kind == "numpy":
        return [NumpyFft()]
    cpu, (unit, tall_unit) = facts.kind == "cpu", _units(facts)
    local = 0 if cpu else facts.local_bytes // COMPLEX_BYTES
    plain = planes(p, unit, local)
    tall = taller_planes(p, unit, plain) if cpu else []
    tall += halved_planes(p, unit, tall_unit, plain, local)
    return [OverlapSave(plane, cpu) for plane in dict.fromkeys(plain + tall)]


def _unlisted(p: ConvProblem, facts: DeviceFacts) -> Iterator[Variant]:
    if facts.kind != "numpy":
        unit, tall_unit = _units(facts)
        for plane in chain(all_planes(p, unit), all_planes(p, unit, tall_unit)):
            yield OverlapSave(plane, facts.kind == "cpu")


METHOD = Method(ConvolutionMethod.FFT, _variants, _rejection, _unlisted, error_scope="block")
