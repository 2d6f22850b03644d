"""FFT's variant: a size of plane, on a CPU or on a GPU."""

import math
from dataclasses import dataclass

import numpy as np

from convsel.methods.fft.planes import Plane
from convsel.methods.fft.schedule import Schedule
from convsel.plan.plan import Launch, Plan
from convsel.plan.sizes import ceil_div
from convsel.plan.steps import Array, Operands, Product, Step, departure
from convsel.plan.variant import Demand, Variant
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem


@dataclass(frozen=True)
class OverlapSave(Variant):
    """cl_kernels/fft/. Its buffers are spectra, as in cl_kernels/fft/spectra.h."""

    plane: Plane
    cpu: bool

    method = ConvolutionMethod.FFT
    packer = "fft"

    @property
    def kind(self) -> str:
        """Which of the two."""
        return "cpu" if self.cpu else "gpu"

    @property
    def name(self) -> str:
        """The plane's and the kind."""
        return f"fft_{self.plane}_{self.kind}"

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """The schedule's."""
        return Schedule(p, facts, self.plane, budget).demand()

    def loop_rounds(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> float:
        """The schedule's, on a GPU."""
        return math.inf if self.cpu else Schedule(p, facts, self.plane, budget).loop_rounds()

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """The schedule's."""
        return Schedule(p, facts, self.plane, budget).plan()

    def packing(self, p: ConvProblem, facts: DeviceFacts) -> str:
        """The plane, the order of its frequencies, and the dilation that it was made with."""
        own = Schedule(p, facts, self.plane, 0)
        return f"{self.name}_{own.lanes}_{own.run}_dilated_{p.dilation_h}x{p.dilation_w}"

    def product(self, step: Step) -> Product | None:
        """The spectra of the filters, of a round's inputs, and of their products."""
        match step.launch.kernel:
            case "pack_weights":
                expected = self._filter_spectra(step.operands)
                return self._compared(step, "packed", "packed", "group, filter, channel", expected)
            case "forward":
                expected = self._input_spectra(step.operands, step.launch)
                return self._compared(step, "spectra", "inputs", "pair, group, channel", expected)
            case "mix_channels":
                inputs = self._input_spectra(step.operands, step.previous)
                gains = self._filter_spectra(step.operands).conj()
                expected = np.einsum("pgcf,gocf->pgof", inputs, gains)
                return self._compared(
                    step, "products", "products", "pair, group, channel", expected
                )
        return None

    @property
    def _extent(self) -> tuple[int, int]:
        plane = self.plane
        return (1, plane.size) if plane.folded else (plane.height, plane.width)

    def _filter_spectra(self, operands: Operands) -> Array:
        """(group, filter, channel, frequency), scaled so that the round trip has no gain."""
        p, filters = operands.problem, operands.filters
        planes = np.zeros((*filters.shape[:2], p.group_in_channels, *self._extent))
        taps = [slice(0, axis.span, axis.dilation) for axis in p.axes]
        planes[:, :, :, *taps] = np.moveaxis(filters, 4, 2)
        return np.fft.fft2(planes, norm="forward").reshape(*planes.shape[:3], -1)

    def _input_spectra(self, operands: Operands, forward: Launch) -> Array:
        """(pair, group, channel, frequency). A pair is two blocks, as real and imaginary part."""
        p = operands.problem
        step_h, step_w, first, pairs = forward.integers("step_h", "step_w", "first", "pairs")
        down, across = ceil_div(p.out_height, step_h), ceil_div(p.out_width, step_w)
        block = 2 * first + np.arange(2 * pairs)
        origins = block // (down * across), block // across % down * step_h, block % across * step_w
        blocks = np.moveaxis(operands.patches(origins, self._extent, (1, 1))[:, 0], (1, 2), (3, 4))
        spectra = np.fft.fft2(blocks[0::2] + 1j * blocks[1::2])
        return spectra.reshape(*spectra.shape[:3], -1)

    def _compared(
        self, step: Step, argument: str, name: str, axes: str, expected: Array
    ) -> Product:
        """The kernels never sort their frequencies, so each part is compared in order of value."""
        lanes, run = (int(step.launch.program.defines[each]) for each in ("VEC", "SPECTRUM_RUN"))
        floats = step.read(argument).view(np.float32)[: 2 * expected.size]
        parts = floats.reshape(-1, expected.size // self.plane.size, run, 2, lanes)
        values = np.ascontiguousarray(parts.transpose(1, 0, 2, 4, 3)).view(np.complex64)
        values = values.reshape(expected.shape)
        whole = np.isfinite(expected).all(axis=-1, keepdims=True)
        own, other = (np.sort([z.real, z.imag]) for z in (values, expected))
        found = departure(own, np.where(whole, other, np.nan), located=False)
        return Product(name, f"{axes}, frequency", values, found)
