"""Compiles the kernels that each GPU target chooses for two networks, and prints static counts.

It fails on a spill, on a mobile kernel's scratch, and on a Mali's multiply that misses a limit.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tabulate import tabulate

from benchmarks.cross.compilers import COMPILERS, WHOLE_PROGRAM, Kernel, Loop, compiled
from convsel import ActivationLayerInfo, DataLayout
from convsel.problem.problem import ConvProblem
from convsel.runtime.sources import source_of
from convsel.selection.constraints import NO_CONSTRAINTS
from convsel.selection.selector import select
from convsel.selection.targets import target_facts
from convsel.tuning.generated import with_data_type
from convsel.workloads.shape_files import read_shapes

_SHAPES = Path(__file__).parents[1] / "shapes" / "networks.csv"
_NETWORKS = ("resnet50", "mobilenet_v2")
_MOST_INSTRUCTIONS = {"f32": 1.4, "f16": 0.9, "int8": 0.9}
"""For a multiply-add of a Mali's multiply, by type. F16 has fast math."""
_MOST_ACCESSES = 0.25


class Use(NamedTuple):
    """One launch of a layer."""

    problem: ConvProblem
    dtype: str
    variant: str
    kernel: str
    source: str

    @property
    def role(self) -> str:
        """The kernel's name, but DIRECT's have one name and so go by their variants."""
        return self.variant.split("_")[1] if self.kernel == "convolve" else self.kernel


def layers(layout: str, dtype: str, every: int) -> Iterator[ConvProblem]:
    """The layers of both networks at batch 1, each with a ReLU. A 1x1 may also have a residual."""
    relu = ActivationLayerInfo("relu")
    for entry in read_shapes(_SHAPES)[::every]:
        if entry.name in _NETWORKS:
            p = replace(entry.problem, data_layout=DataLayout(layout), act_info=relu)
            p = replace(with_data_type(p, dtype), enable_fast_math=dtype == "f16")
            yield p
            if p.taps == 1 and dtype != "int8":
                yield replace(p, residual=True)


def uses(target: str, layout: str, dtype: str, every: int) -> Iterator[Use]:
    """The launches of the variant that a target chooses for each layer."""
    for problem in layers(layout, dtype, every):
        job = select(problem, target_facts(target), NO_CONSTRAINTS).jobs[0]
        for launch in job.plan.run:
            source = source_of(launch.program.path, launch.program.defines)
            yield Use(problem, dtype, job.name, launch.kernel, source)


def faults(use: Use, kernel: Kernel) -> Iterator[str]:
    """What is wrong with a compiled kernel. Other tiles keep totals in memory by design."""
    if kernel.spills or (kernel.scratch_bytes and "_mobile_" in use.variant):
        yield f"{kernel.spills} spills and {kernel.scratch_bytes} bytes of scratch"
    if (loop := kernel.main_loop) and use.kernel == "multiply":
        if loop.instructions > _MOST_INSTRUCTIONS[use.dtype] * loop.products:
            yield f"{loop.instructions} instructions for {loop.products} multiply-adds"
        if loop.accesses > _MOST_ACCESSES * loop.products:
            yield f"{loop.accesses} loads and stores for {loop.products} multiply-adds"


def _kernel_of(use: Use, kernels: dict[str, Kernel]) -> Kernel:
    return kernels[use.kernel if use.kernel in kernels else WHOLE_PROGRAM]


def _per_product(loops: list[Loop], count: str) -> str:
    ratios = sorted(getattr(loop, count) / loop.products for loop in loops)
    return " to ".join(dict.fromkeys(f"{each:.2f}" for each in ratios[:1] + ratios[-1:]))


def table(counted: list[tuple[Use, Kernel]]) -> str:
    """The worst counts of each kind of kernel, in Markdown."""
    kinds = defaultdict(list)
    for use, kernel in counted:
        kinds[use.dtype, use.role].append((use, kernel))
    rows = []
    for (dtype, role), own in kinds.items():
        loops = [
            k.main_loop for u, k in own if k.main_loop and u.kernel in ("multiply", "convolve")
        ]
        worst = max(k.spills for _, k in own), max(k.scratch_bytes for _, k in own)
        ratios = _per_product(loops, "instructions"), _per_product(loops, "accesses")
        rows.append(
            (
                dtype,
                role,
                len({replace(u.problem, residual=False) for u, _ in own}),
                *worst,
                *ratios,
            )
        )
    headers = "Type", "Kernel", "Layers", "Spills", "Scratch bytes"
    ratios = "Instructions for a multiply-add", "Loads and stores for one"
    return tabulate(rows, (*headers, *ratios), "github", disable_numparse=True)


def main() -> int:
    """Print a table for each target, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", nargs="+", choices=COMPILERS, default=COMPILERS)
    parser.add_argument(
        "--dtype", nargs="+", choices=_MOST_INSTRUCTIONS, default=_MOST_INSTRUCTIONS
    )
    parser.add_argument("--layout", choices=("nhwc", "nchw"), default="nhwc")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every N-th layer")
    options, failures = parser.parse_args(), list[str]()
    for target in options.target:
        launches = [
            use
            for dtype in options.dtype
            for use in uses(target, options.layout, dtype, options.every)
        ]
        programs = compiled(target, [use.source for use in launches])
        counted = [(use, _kernel_of(use, programs[use.source])) for use in launches]
        print(f"\n{target}, {len(programs)} programs. The counts are static, and are not times.\n")
        print(table(counted), flush=True)
        failures += [
            f"{target}: {use.variant}'s {use.kernel} has {fault}, in: {use.problem}"
            for use, kernel in counted
            for fault in faults(use, kernel)
        ]
    print(*failures, sep="\n", file=sys.stderr)
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
