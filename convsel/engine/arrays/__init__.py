"""Running a `Correlation` or a `Separable` of any rank and type on `methods/arrays/`."""

from convsel.engine.arrays.arithmetic import largest_magnitude
from convsel.engine.arrays.choice import choose_route, choose_separable
from convsel.engine.arrays.extremes import localized, seems_finite, without_overflow
from convsel.engine.arrays.factoring import FactoredRoute
from convsel.engine.arrays.libraries import as_library_of, is_library_array, is_on_gpu, on_host
from convsel.engine.arrays.resident.call import GpuCall, placeholder_of
from convsel.engine.arrays.resident.correlation import ResidentCorrelation, resident_route
from convsel.engine.arrays.resident.launching import RepeatedLaunch, cuda_arrays, launch_passes
from convsel.engine.arrays.route import Route
from convsel.engine.arrays.separable import SeparableRoute, separable_route
from convsel.engine.arrays.targets import usable_device

__all__ = [
    "FactoredRoute",
    "GpuCall",
    "RepeatedLaunch",
    "ResidentCorrelation",
    "Route",
    "SeparableRoute",
    "as_library_of",
    "choose_route",
    "choose_separable",
    "cuda_arrays",
    "is_library_array",
    "is_on_gpu",
    "largest_magnitude",
    "launch_passes",
    "localized",
    "on_host",
    "placeholder_of",
    "resident_route",
    "seems_finite",
    "separable_route",
    "usable_device",
    "without_overflow",
]
