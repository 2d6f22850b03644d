"""A network's floor: the time of its multiply-adds alone, at the CPU's measured peak."""

import math
from pathlib import Path

from convsel import ConvProblem
from convsel.frontends.onnx.listing.workload import read_workload
from convsel.workloads.model_sizes import Sizes

_WINOGRAD_OUTPUTS = 4


def fewest_flops(p: ConvProblem) -> float:
    """Return a layer's multiplications and additions, if Winograd's transforms cost nothing.

    Along an axis without a stride, four outputs of a kernel of k taps take k + 3 products.
    """
    if p.group_in_channels == 1 or p.transposed:
        return p.flops
    kernels = [axis.kernel for axis in p.axes if axis.stride == 1]
    tile = _WINOGRAD_OUTPUTS
    return p.flops * math.prod((tile + k - 1) / (tile * k) for k in kernels)


def network_flops(path: Path, shape: tuple[int, ...]) -> float:
    """Return the sum of `fewest_flops` over a model's convolutions."""
    workload = read_workload(path, Sizes(shapes={"x": shape}))
    return sum(each.count * fewest_flops(each.problem) for each in workload.entries)
