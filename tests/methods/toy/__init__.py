"""A method from outside the package, written with what a method's folder may use and no more."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from convsel.methods.common.in_numpy import NumpyVariant, windows
from convsel.methods.common.planner import Planner
from convsel.methods.method import Method
from convsel.plan.variant import Demand, Variant


@dataclass(frozen=True)
class Toy(Variant):
    columns: int
    shape: str

    method = "TOY"
    kind = property(lambda self: self.shape)
    name = property(lambda self: f"toy_{self.columns}_for_{self.shape}s")

    def demand(self, p, facts, budget):
        return Demand((("toy", {"product": p.flops / 2 / facts.compute_units}),))

    def plan(self, p, facts, budget):
        planner, path = Planner(p, facts), str(Path(__file__).with_name("toy.cl"))
        program = planner.program(path, {"CPU": 0, "VEC": 1, "COLUMNS": self.columns})
        planner.run.append(
            planner.launch_per_item(program, "toy", -(-math.prod(p.dst_shape) // self.columns))
        )
        return planner.plan()


@dataclass(frozen=True)
class NumpyToy(NumpyVariant):
    method = "TOY"

    def sums(self, p, image, filters):
        return np.einsum("yxijc,oijc->yxo", windows(p, image), filters)


def variants(p, facts):
    return [NumpyToy()] if facts.kind == "numpy" else [Toy(n, facts.kind) for n in (1, 4)]


def rejection(p):
    return "it is a toy" if p.data_type.is_quantized or p.filter_size > 200 else None


METHOD = Method("TOY", variants, rejection)
