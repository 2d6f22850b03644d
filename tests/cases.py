"""Problems, data and variants for the tests to share."""

import csv
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

import convsel
from convsel import ConvProblem, QuantizationInfo
from convsel.reference.accuracy import Contract
from convsel.runtime.executors.executor import make_executor
from convsel.runtime.job import Job
from convsel.runtime.measuring.measure import random_values
from convsel.selection.candidates import shapes_of
from convsel.selection.constraints import Constraints
from convsel.selection.selector import select
from convsel.tuning.generated import typed

DATA = Path(__file__).parent / "data"
ROOT = Path(__file__).parent.parent
LAYOUTS = ["nchw", "nhwc"]
METHODS = list(convsel.ConvolutionMethod)


def problem(text, layout="nchw", dtype=None):
    """A problem string in a layout and type. The 8-bit types get awkward offsets."""
    p = ConvProblem.parse(f"{text} layout={layout}")
    if dtype in (None, "f32", "f16", "int8"):
        return typed(p, dtype) if dtype else p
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
        random_values(rng, (p.out_channels,), p.bias_type),
    )


def acl_rows(name):
    with (DATA / name).open() as file:
        return list(csv.DictReader(file))


def plans(p, facts, every_tile=False):
    """The best plan of each kernel, or all plans. A CPU also gets the GPU-shaped ones."""
    found = {}
    for shaped in shapes_of(facts):
        for plan in select(p, shaped, Constraints(), every=True).plans:
            kernel = (
                (plan.run[-1].program.path, plan.run[-1].kernel, plan.method) if plan.run else 0
            )
            shape = re.search("cpu|gpu|nvidia_[^_]+|numpy", plan.variant)[0]
            found.setdefault(plan.variant if every_tile or not kernel else (kernel, shape), plan)
    return list(found.values())


def run_plan(device, p, plan, x, w, b):
    """Run with NaN or other rubbish in the scratch, and guard bands around the output."""
    executor = make_executor(device, Job(p, plan))
    executor.load_weights(w)
    executor.load_biases(b)
    poison_scratch(device, plan)
    size, guard = int(np.prod(p.dst_shape)) * p.dst_type.dtype.itemsize, 256
    memory = np.full(size + 2 * guard, 0xFF, np.uint8)
    y = memory[guard:-guard].view(p.dst_type.dtype).reshape(p.dst_shape)
    if device.facts.kind == "gpu":
        poison(device, "dst", size)
    executor.run(x, y)
    assert (memory[:guard] == 0xFF).all() and (memory[-guard:] == 0xFF).all(), plan.variant
    return y


def poison_scratch(device, plan):
    for slot, size in enumerate(plan.scratch.values()):
        poison(device, slot, size)


def poison(device, slot, size, held={}):  # noqa: B006 - the pool keeps only what someone holds
    import pyopencl as cl

    scratch = held[slot] = device.pool.take(slot, size, "poison")
    cl.enqueue_fill_buffer(device.queue, scratch.buffer, np.uint8(0xFF), 0, size)


def results(device, p, x, w, b=None, only=None, every_tile=False):
    """(variant, output) of each kernel whose variant matches `only`. There must be one."""
    b = np.zeros(p.out_channels, p.bias_type.dtype) if b is None else b
    chosen = [
        each for each in plans(p, device.facts, every_tile) if re.search(only or "", each.variant)
    ]
    assert chosen, f"no variant matches {only}"
    return [(plan.variant, run_plan(device, p, plan, x, w, b)) for plan in chosen]


def check(device, p, x=None, w=None, b=None, only=None, every_tile=False):
    """Hold each kernel to the accuracy contract, on random data unless some is given."""
    if x is None:
        x, w, b = data(p)
    contract = Contract(p, x, w, b)
    for variant, y in results(device, p, x, w, b, only, every_tile):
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
