"""FFT: overlap-save convolution, with the filters' spectra prepared once."""

from collections.abc import Iterator

from convsel.methods import costs
from convsel.methods.fft_planes import Plane, planes
from convsel.methods.panels import PACKING_DEFINES
from convsel.methods.plan import (
    Costs,
    Launch,
    Plan,
    Program,
    Wishes,
    ceil_div,
    even_piece,
    launch_each,
    round_up,
    rounds,
)
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod, DataLayout
from convsel.problem.problem import ConvProblem
from convsel.reference import algorithms

METHOD = ConvolutionMethod.FFT

_COMPLEX_BYTES = 8
_SMALL_KERNEL = 9
"""FFT seldom wins with so few taps, so in brief it offers fewer planes."""
_GPU_UNIT = 8
_GPU_SPECTRUM_RUN = 32
"""Neighbouring work-items read this many neighbouring frequencies."""
_MIXED_IN_INVERSE = 4
"""Up to this many channels, summing them in the inverse beats a launch that tiles the sum."""
_CPU_ROUND_BYTES = {2: 4 * costs.MIB, 3: 32 * costs.MIB}
"""Spectra held at once. Few stay in cache; many let the mix stream the filters less often."""


def rejection(p: ConvProblem) -> str | None:
    """Why FFT cannot run a problem, if it cannot."""
    if p.data_type.is_quantized:
        return "its transforms are not exact, so it takes no quantized data"
    if (p.stride_h, p.stride_w) != (1, 1):
        return f"it needs stride 1, not {p.stride_h}x{p.stride_w}"
    return None


def plans(p: ConvProblem, facts: DeviceFacts, wishes: Wishes) -> Iterator[Plan]:
    """FFT's variants for a device: one for each promising size of plane."""
    if facts.kind == "numpy":
        yield Plan(METHOD, "fft_numpy", algorithm=algorithms.fft)
        return
    unit = facts.vector_width if facts.kind == "cpu" else _GPU_UNIT
    pairs, filters = planes(p, unit, wishes.name), p.out_channels * p.group_in_channels
    near = facts.local_bytes if facts.kind == "gpu" else costs.MIB // 2

    def work(plane: Plane) -> float:
        """Passes over planes, which cost more once those spill, and then the mix."""
        size, count = plane.size, pairs[plane]
        own = sum(costs.per_unit(count * n, facts) for n in (p.in_channels, p.out_channels))
        passes = own * (len(plane.radices) + 1) * (1 if size * _COMPLEX_BYTES < near else 1.3)
        return size * (passes + filters * (0.3 * count + 2) / facts.compute_units)

    likely = 2 if p.kernel_h * p.kernel_w <= _SMALL_KERNEL else 4
    for plane in wishes.likeliest(list(pairs), likely, work):
        yield _Schedule(p, facts, plane, pairs[plane], wishes).plan()


class _Schedule:
    """The launches of cl_kernels/fft/ for one plane size."""

    def __init__(
        self, p: ConvProblem, facts: DeviceFacts, plane: Plane, pairs: int, wishes: Wishes
    ) -> None:
        self.p, self.facts, self.plane = p, facts, plane
        self.cpu = facts.kind == "cpu"
        self.lanes = facts.vector_width if self.cpu else 1
        self.elements = plane.size // self.lanes
        self.filters = p.out_channels * p.group_in_channels
        self.pairs = pairs
        depthwise = p.group_in_channels == p.group_out_channels == 1
        self.launches = 1 if depthwise else 2 if p.group_in_channels <= _MIXED_IN_INVERSE else 3

        spectrum = plane.size * _COMPLEX_BYTES
        spare = plane.width * (self.lanes + 1) if self.cpu else plane.height
        self.plane_bytes = spectrum + spare * _COMPLEX_BYTES
        self.local = not self.cpu and self.plane_bytes <= facts.local_bytes
        self.threads = (
            1 if self.cpu else min(round_up(plane.size // 8, 32), facts.max_group_size, 512)
        )
        slots = facts.compute_units * (1 if self.cpu else 4)
        slots = min(slots, max(self.filters, self.pairs * max(p.in_channels, p.out_channels)))
        self.slots = max(1, min(slots, wishes.workspace_bytes // 2 // self.plane_bytes))
        self.scratch = {} if self.local else {"planes": self.slots * self.plane_bytes}

        held = {"inputs": p.in_channels * spectrum, "products": p.out_channels * spectrum}
        held = dict(list(held.items())[: self.launches - 1])
        budget = wishes.workspace_bytes - sum(self.scratch.values())
        if self.cpu and held:
            budget = min(budget, _CPU_ROUND_BYTES[self.launches])
        self.round = even_piece(self.pairs, budget // sum(held.values())) if held else self.pairs
        self.scratch |= {name: size * self.round for name, size in held.items()}

        mixed_run = 1 if self.cpu else _GPU_SPECTRUM_RUN
        self.run = mixed_run if self.launches == 3 else self.elements
        large = not self.cpu or facts.vector_registers > 16
        self.mix_pairs, self.mix_filters = ((3, 3) if self.cpu else (4, 4)) if large else (2, 2)
        self.mix_filters = min(self.mix_filters, p.group_out_channels)

    def plan(self) -> Plan:
        p, plane = self.p, self.plane
        variant = f"fft_{plane}_{self.facts.kind}"
        return Plan(
            METHOD,
            variant,
            packing=f"{variant}_{self.lanes}_{self.run}_dilated_{p.dilation_h}x{p.dilation_w}",
            packed_bytes=self.filters * plane.size * _COMPLEX_BYTES,
            make_prepare=self._prepare,
            make_run=self._run,
            launches=self.launches * ceil_div(self.pairs, self.round),
            scratch=self.scratch,
            constants={"roots": plane.roots},
            costs=self._costs(),
        )

    def _defines(self) -> dict[str, int | str]:
        return self.plane.defines() | {
            "CPU": int(self.cpu),
            "VEC": self.lanes,
            "THREADS": self.threads,
            "LOCAL_PLANE": int(self.local),
            "SPECTRUM_RUN": self.run,
            "LAUNCHES": self.launches,
        }

    def _prepare(self) -> Iterator[Launch]:
        packer = Program("fft/transforms.cl", PACKING_DEFINES | self._defines() | {"PACKING": 1})
        yield self._planes(packer, "pack_weights", self.filters)

    def _run(self) -> Iterator[Launch]:
        p, defines = self.p, self._defines()
        transforms = Program("fft/transforms.cl", defines | {"PACKING": 0})
        tile = {"MIX_PAIRS": self.mix_pairs, "MIX_FILTERS": self.mix_filters}
        mix = Program("fft/mix.cl", defines | tile)
        for first, count in rounds(self.pairs, self.round):
            span = (*self.plane.steps(p), first, count)
            if self.launches > 1:
                yield self._planes(transforms, "forward", count * p.in_channels, "inputs", *span)
            if self.launches > 2:
                yield self._mix(mix, count)
            spectra = "products" if self.launches == 3 else "inputs"
            yield self._planes(transforms, "inverse", count * p.out_channels, spectra, *span)

    def _planes(self, program: Program, kernel: str, jobs: int, *arguments: str | int) -> Launch:
        groups = jobs if self.local else min(jobs, self.slots)
        return Launch(program, kernel, (groups,), self.threads, ("roots", "planes", *arguments))

    def _mix_tiles(self, pairs: int) -> int:
        panels = self.p.groups * ceil_div(self.p.group_out_channels, self.mix_filters)
        return self.elements * panels * ceil_div(pairs, self.mix_pairs)

    def _mix(self, program: Program, pairs: int) -> Launch:
        arguments = ("inputs", "products", pairs)
        if self.cpu:
            return Launch(program, "mix_channels", (self.facts.compute_units,), 1, arguments)
        return launch_each(program, "mix_channels", self._mix_tiles(pairs), *arguments)

    def _costs(self) -> Costs:
        p, facts, name = self.p, self.facts, f"fft_{self.facts.kind}"
        count = ceil_div(self.pairs, self.round)
        forward = count * costs.per_unit(self.round * p.in_channels, facts) * self.elements
        inverse = count * costs.per_unit(self.round * p.out_channels, facts) * self.elements
        radices = self.plane.radices
        stages = len(radices)
        both, nhwc = forward + inverse, p.data_layout is DataLayout.NHWC
        written = p.out_pixels * p.out_channels / facts.compute_units / self.lanes
        resident = (
            1
            if self.cpu
            else max(1, min(facts.local_bytes // self.plane_bytes, 1024 // self.threads))
        )
        waves = ceil_div(both, count * self.elements * resident)
        filter_bytes = self.filters * self.plane.size * _COMPLEX_BYTES
        streamed = count * filter_bytes / facts.compute_units
        mixed = count * costs.per_unit(self._mix_tiles(self.round), facts) * p.group_in_channels
        spilled = costs.core_misses(2 * self.plane_bytes) if self.cpu else float(not self.local)
        return (
            costs.family(
                name,
                load=forward,
                store=inverse,
                butterfly=both * stages,
                arithmetic=both * self.plane.size.bit_length(),
                plane=both / self.elements,
                latency=count * min(self.launches, 2) * stages * self.elements / self.threads,
                crowding=both * stages * min(1, self.plane_bytes / 2**17),
                spilled=both * stages * spilled,
                gather=forward * (nhwc and p.in_channels > 1),
                scatter=inverse * (nhwc and p.out_channels > 1),
                far_gather=forward * nhwc * min(p.in_channels, 32),
                far_scatter=written * nhwc * min(p.out_channels, 32),
                written=written,
                mix_latency=count * p.group_in_channels * (self.launches == 3),
                waves=count * waves * stages,
                radix_3=both * radices.count(3),
                radix_5=both * radices.count(5),
                radix_7=both * radices.count(7),
                stored=forward * (self.launches > 1),
                scattered=both * (self.launches == 3),
                summed=inverse * p.group_in_channels * (self.launches == 2),
                mixed=mixed * self.mix_pairs * self.mix_filters * (self.launches == 3),
                filters=streamed * costs.core_misses(filter_bytes / facts.compute_units),
                far_filters=streamed * costs.shared_misses(filter_bytes),
            )
            + costs.streaming(name, p, facts)
            + (self._sectors(forward, written) if nhwc and not self.cpu else ())
        )

    def _sectors(self, loads: float, stores: float) -> Costs:
        """A plane is one channel, so in NHWC a GPU moves a whole sector for each element."""
        p = self.p
        apart = p.out_channels * p.data_type.dtype.itemsize
        return costs.family(
            "fft_gpu",
            missed_sectors=loads
            * min(p.in_channels, 8)
            * costs.shared_misses(p.tensor_bytes["src"]),
            store_sectors=stores * min(apart, costs.SECTOR_BYTES),
        )
