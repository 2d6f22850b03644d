"""Work is divided well among many cores, judged by the plans' counts for the busiest core."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

from convsel.frontends.onnx.exporting import model_export
from convsel.graph.blocks.tiling import Extent, Layers, best_schedule
from convsel.graph.target import Target
from convsel.problem.axis import Axis
from convsel.problem.enums import DataLayout
from convsel.selection.estimate import estimate_seconds
from convsel.selection.profiles import nearest_profile
from convsel.selection.targets import target_facts
from convsel.workloads.shape_files import read_shapes
from tests.frontends.onnx.graphs import model_of

SHAPES = Path(__file__).parents[2] / "benchmarks" / "shapes" / "networks.csv"
THREE, STRIDED = (Axis(1, 3),) * 2, (Axis(1, 3, 2),) * 2
# The least share of a perfect speed-up for any layer and on average. Some counts are prime, as
# where a program keeps one core for itself. On many cores, each has to fetch much for its few sums.
EFFICIENCY = {8: (0.6, 0.9), 13: (0.5, 0.9), 24: (0.5, 0.85), 31: (0.4, 0.85), 64: (0.35, 0.8)}


def target(cores):
    return Target(replace(target_facts("cpu"), compute_units=cores))


def busiest_seconds(problem, cores):
    job = target(cores).choice(problem).jobs[0]
    return estimate_seconds(job.demand.costs, nearest_profile(job.facts))


@pytest.mark.parametrize("cores", EFFICIENCY)
def test_the_layers_of_networks_keep_many_cores_busy(cores):
    problems = [replace(each.problem, data_layout=DataLayout.NHWC) for each in read_shapes(SHAPES)]
    shares = [busiest_seconds(p, 1) / cores / busiest_seconds(p, cores) for p in problems]
    least, mean = EFFICIENCY[cores]
    assert min(shares) >= least, problems[np.argmin(shares)]
    assert math.exp(np.log(shares).mean()) >= mean


@pytest.mark.parametrize("cores", EFFICIENCY)
@pytest.mark.parametrize(
    ("layers", "extent"),
    [
        (Layers(16, 3, 32, 16, True, True, THREE, STRIDED), Extent(1, 112, 112)),
        (Layers(16, 24, 144, 24, True, True, THREE), Extent(1, 56, 56)),
        (Layers(8, 16, 96, 96, True, False, STRIDED), Extent(1, 56, 56)),
        (Layers(8, 160, 960, 960, True, False, THREE), Extent(1, 7, 7)),
        (Layers(8, 640, 640, 128, False, True), Extent(1, 1, 196)),
        (Layers(16, 320, 320, 1280, False, True), Extent(1, 1, 49)),
    ],
)
def test_blocks_keep_many_cores_busy(layers, extent, cores):
    alone, shared = (best_schedule(layers, extent, n).cycles for n in (1, cores))
    assert alone / cores / shared >= EFFICIENCY[cores][0]


def test_many_cores_divide_the_channels_where_tiles_would_be_mostly_halo(tmp_path, cache):
    text = """(float[1,14,14,96] pixels) => (float[1,14,14,96] z) {
        x = Transpose <perm = [0,3,1,2]> (pixels)
        a = Conv (x, up)
        b = Conv <group = 576, pads = [1,1,1,1]> (a, each)
        y = Conv (b, down)
        z = Transpose <perm = [0,2,3,1]> (y)
    }"""
    model = model_of(text, up=(576, 96, 1, 1), each=(576, 1, 3, 3), down=(96, 576, 1, 1))
    onnx.save(model, path := tmp_path / "model.onnx")
    few, many = (model_export(path, {}, {}, target(n)).network.plan.run for n in (1, 64))
    assert (len(few), len(many)) == (1, 2)
    assert all(32 < math.prod(launch.groups) <= 64 for launch in many)
