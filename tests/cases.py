"""Problems, data and variants for the tests to share."""

import csv
import re
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import convsel
from convsel import ConvProblem, QuantizationInfo
from convsel.problem.device_facts import Dot
from convsel.reference.accuracy import Contract
from convsel.runtime.guarded import POISONS
from convsel.runtime.jobs import GuardedJob, feed, run_once
from convsel.runtime.measuring.measure import random_values
from convsel.runtime.opencl.dots import find_dots
from convsel.selection.candidates import eligible_jobs
from convsel.selection.constraints import Constraints
from convsel.selection.device_views import device_views
from convsel.tuning.generated import with_data_type

DATA = Path(__file__).parent / "data"
ROOT = Path(__file__).parent.parent
LAYOUTS = ["nchw", "nhwc"]
METHODS = list(convsel.ConvolutionMethod)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def problem(text, layout="nchw", dtype=None):
    """A problem string in a layout and type. The 8-bit types get awkward offsets."""
    p = ConvProblem.parse(f"{text} layout={layout}")
    if dtype in (None, "f32", "f16", "bf16", "f64", "int8"):
        return with_data_type(p, dtype) if dtype else p
    src, weights = dtype.split("*")
    names = {"u8": "qasymm8", "s8": "qasymm8_signed"}
    scales = tuple(np.linspace(0.004, 0.011, p.out_channels).tolist())
    return replace(
        p,
        data_type=names[src],
        weights_type=names[weights],
        dst_type=names[src],
        src_quantization=QuantizationInfo(0.01, 119 if src == "u8" else -7),
        weights_quantization=QuantizationInfo(scales, 131 if weights == "u8" else 3),
        dst_quantization=QuantizationInfo(p.filter_size**0.5 / 120, 100 if src == "u8" else 11),
    )


def data(p, seed=0):
    rng = np.random.default_rng(seed)
    return (
        random_values(rng, p.src_shape, p.data_type),
        random_values(rng, p.weights_shape, p.weights_type),
        random_values(rng, p.bias_shape, p.bias_type),
        *([random_values(rng, p.dst_shape, p.dst_type)] if p.residual else []),
    )


def acl_rows(name):
    with (DATA / name).open() as file:
        return list(csv.DictReader(file))


def usual_views(facts):
    """Those of a device but the mobile one, which has tests of its own."""
    first, *others = device_views(facts)
    return [first, *(view for view in others if not view.is_mobile)]


def jobs(p, facts, every_tile=False, both_ffts=False):
    """One job of each kernel, or all of them. A CPU also gets the GPU-shaped ones.

    The problem alone picks the size, so that a new profile does not change what is tested.
    With `both_ffts`, FFT's tall planes count as a kernel of their own.
    """
    kernels, turn = {}, zlib.crc32(str(p.weights_shape).encode())
    for shaped in usual_views(facts):
        for job in eligible_jobs(p, shaped, Constraints())[0]:
            own = job.variant.inner[0] if hasattr(job.variant, "stacked") else job.variant
            last, tile = job.plan.run[-1], getattr(own, "tile", None)
            kernel = (last.program.path, last.kernel, job.method, job.variant.kind)
            kernel += (getattr(job.variant, "stacked", None), both_ffts and "_tall" in job.name)
            kernel += ("_dot2x" in job.name, "_dot4c" in job.name)
            kernels.setdefault((kernel, getattr(tile, "panel_format", None)), []).append(job)
    if every_tile:
        return [job for own in kernels.values() for job in own]
    return [own[turn % len(own)] for own in kernels.values()]


def other_cpu(device, **facts):
    """The facts of another CPU, whose kernels the device is to run.

    No GPU is offered those. It would reserve their private arrays for every work-item that it can
    hold, which takes all of an H100's memory and starves the tests that run beside them.
    """
    if device.facts.kind != "cpu":
        pytest.skip("only a CPU runs these kernels")
    return replace(device.facts, **facts)


def cpu_job(device, p, start):
    """The first whose name starts so, on three cores."""
    facts = other_cpu(device, compute_units=3)
    return next(job for job in jobs(p, facts) if job.name.startswith(start))


def dot_jobs(device, p, kind, lanes=None, every_tile=False, plain=False):
    """Those on one of a CPU's dot-product instructions, as if it had no other.

    Where the CPU lacks the instruction, its plain form still tests all the code around it.
    """
    if device.facts.kind != "cpu":
        pytest.skip("these are a CPU's instructions")
    facts = replace(device.facts, vector_width=lanes or device.facts.vector_width)
    if facts.vector_width > device.facts.vector_width:
        pytest.skip("the CPU has no such vectors")
    own = tuple(dot for dot in find_dots(device.opencl, facts) if dot.kind == kind and not plain)
    offered = jobs(p, replace(facts, dots=own or (Dot(kind, "PLAIN"),)), every_tile)
    found = [job for job in offered if "_dot" in job.name and "cpu" in job.name]
    assert found
    return found


def run_job(device, job, *tensors):
    """Run in guarded buffers with rubbish in all that holds nothing, and return the output."""
    p = job.problem
    if device.name == "numpy":
        return run_once(device, job, *tensors)
    executor = GuardedJob(device, job, reported=False)
    for _ in executor.steps(
        feed(executor, p, *tensors), POISONS[-1]
    ):  # each checks the guard bands
        pass
    return executor.output(p.dst_shape)


def results(device, p, x, w, b=None, only=None, every_tile=False, residual=()):
    """(variant, output) of each kernel whose variant matches `only`. There must be one."""
    b = np.zeros(p.bias_shape, p.bias_type.dtype) if b is None else b
    chosen = [
        each for each in jobs(p, device.facts, every_tile) if re.search(only or "", each.name)
    ]
    assert chosen, f"no variant matches {only}"
    return [(job.name, run_job(device, job, x, w, b, *residual)) for job in chosen]


def check(device, p, x=None, w=None, b=None, only=None, every_tile=False):
    """Hold each kernel to the accuracy contract, on random data unless some is given."""
    residual = data(p)[3:] if p.residual else ()
    if x is None:
        x, w, b = data(p)[:3]
    contract = Contract(p, x, w, b, *residual)
    for variant, y in results(device, p, x, w, b, only, every_tile, residual):
        try:
            contract.check(y)
        except AssertionError as error:
            raise AssertionError(f"{variant}: {error}") from None


def check_methods(device, p, methods=METHODS):
    """The selected variant of every method that accepts the problem, through the public API."""
    x, w, b = data(p)
    accepted = [m for m in methods if convsel.validate(p, method=m, device=device)]
    contract = Contract(p, x, w, b)
    for method in accepted:
        layer = convsel.configure(p, method=method, device=device)
        assert layer.method is method
        contract.check(layer.run(x, weights=w, biases=b))
    return accepted
