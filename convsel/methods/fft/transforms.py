"""FFT's variant: a size of plane, on a CPU or on a GPU."""

import math
from dataclasses import dataclass

import numpy as np

from convsel.methods.fft.planes import Plane
from convsel.methods.fft.schedule import Schedule
from convsel.plan.plan import Launch, Plan
from convsel.plan.sizes import round_up
from convsel.plan.steps import Array, Operands, Product, TraceStep, departure
from convsel.plan.variant import EVERY_FEATURE, Demand, Variant
from convsel.problem.axis import Axis
from convsel.problem.device_facts import DeviceFacts
from convsel.problem.enums import ConvolutionMethod
from convsel.problem.problem import ConvProblem


@dataclass(frozen=True)
class OverlapSave(Variant):
    """Runs cl_kernels/fft/. Its buffers are spectra, as in cl_kernels/fft/spectra.h."""

    plane: Plane
    cpu: bool

    method = ConvolutionMethod.FFT
    packer = "fft"
    features = EVERY_FEATURE
    stores_rows = True

    @property
    def kind(self) -> str:
        """The kind of device that it is written for: "cpu" or "gpu"."""
        return "cpu" if self.cpu else "gpu"

    @property
    def name(self) -> str:
        """The variant's name, such as fft_16x16_cpu."""
        return f"fft_{self.plane}_{self.kind}"

    def demand(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Demand:
        """The work and the memory of the schedule."""
        return Schedule(p, facts, self.plane, budget).demand()

    def loop_rounds(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> float:
        """A bound on a GPU work-item's loop iterations."""
        return math.inf if self.cpu else Schedule(p, facts, self.plane, budget).loop_rounds()

    def plan(self, p: ConvProblem, facts: DeviceFacts, budget: int) -> Plan:
        """The launches and buffers of the schedule."""
        return Schedule(p, facts, self.plane, budget).plan()

    def packing(self, p: ConvProblem, facts: DeviceFacts) -> str:
        """The name of the spectra's layout, from the plane, the order and the dilation."""
        schedule = Schedule(p, facts, self.plane, 0)
        dilation = "x".join(str(axis.dilation) for axis in p.axes)
        return f"{self.name}_{schedule.lanes}_{schedule.run}_dilated_{dilation}"

    def product(self, step: TraceStep) -> Product | None:
        """For a trace: the spectra of the filters, of a round's inputs, or of their products."""
        operands, launch, compared = step.operands, step.launch, self._compared
        last_packing = "forward_depth" if self.plane.depth else "pack_weights"
        if launch.kernel == last_packing and launch.program.defines["PACKING"]:
            expected = np.fft.fft(self._filter_spectra(operands), axis=-2)
            return compared(step, "packed", "packed", "group, filter, channel", expected)
        match launch.kernel:
            case "forward":
                expected = self._input_spectra(operands, launch)
                return compared(step, "spectra", "inputs", "pair, group, channel", expected)
            case "mix_channels" | "inverse_depth":
                inputs = self._input_spectra(
                    operands, launch if self.plane.depth else step.previous
                )
                gains = np.fft.fft(self._filter_spectra(operands), axis=-2).conj()
                sums = np.einsum("pgczf,goczf->pgozf", np.fft.fft(inputs, axis=-2), gains)
                expected = np.fft.ifft(sums, axis=-2, norm="forward")
                expected[..., self.plane.steps(operands.problem)[0] :, :] = np.nan  # not stored
                return compared(step, "products", "products", "pair, group, channel", expected)
        return None

    @property
    def _extent(self) -> tuple[int, int, int]:
        plane = self.plane
        if plane.folded:
            return 1, 1, plane.rows * plane.width
        return plane.depth or 1, plane.rows, plane.width

    def _transformed(self, blocks: Array) -> Array:
        """The spectra along the last two axes. A tall block's second half is its imaginary part."""
        if self.plane.tall:
            first, second = np.split(blocks, 2, axis=-1 if self.plane.folded else -2)
            length = first.shape[-1 if self.plane.folded else -2]
            twists = np.exp(0.5j * np.pi * np.arange(length) / length)
            blocks = (first + 1j * second) * (twists if self.plane.folded else twists[:, None])
        return np.fft.fft2(blocks)

    def _filter_spectra(self, operands: Operands) -> Array:
        """The spectra as (group, filter, channel, slot, frequency), with the inverse's scale."""
        p, filters = operands.problem, np.moveaxis(operands.filters, 4, 2)
        planes = np.zeros((*filters.shape[:3], *self._extent))
        taps = [slice(0, axis.span, axis.dilation) for axis in (Axis(1, 1), *p.axes)[-3:]]
        planes[:, :, :, *taps] = filters.reshape(*filters.shape[:3], p.kernel_d, -1, p.kernel_w)
        spectra: Array = self._transformed(planes) / (self._extent[0] * self.plane.size)
        return spectra.reshape(*planes.shape[:4], -1)

    def _input_spectra(self, operands: Operands, launch: Launch) -> Array:
        """The spectra as (pair, group, channel, slot, frequency)."""
        p, (first, pairs) = operands.problem, launch.integers("first", "pairs")
        steps, each = self.plane.steps(p), self.plane.blocks
        counts = self.plane.block_counts(p)
        in_image = math.prod(counts)
        image, block = np.divmod(each * first + np.arange(each * pairs), round_up(in_image, each))
        image[block == in_image] = p.batch  # an odd block's partner is empty
        origins = zip(
            np.unravel_index(block % in_image, counts),
            steps,
            np.indices(self._extent, sparse=True),
            strict=True,
        )
        z, y, x = (at[:, None, None, None] * step + within for at, step, within in origins)
        blocks = np.moveaxis(operands.padded(image[:, None, None, None], z, y, x), (4, 5), (1, 2))
        spectra = self._transformed(blocks if self.plane.tall else blocks[0::2] + 1j * blocks[1::2])
        return spectra.reshape(*spectra.shape[:4], -1)

    def _compared(
        self, step: TraceStep, argument: str, name: str, axes: str, expected: Array
    ) -> Product:
        """Compare spectra by sorted values, as the kernels keep frequencies out of order."""
        lanes, run = (int(step.launch.program.defines[each]) for each in ("VEC", "SPECTRUM_RUN"))
        if name == "packed" or not self.plane.depth:
            expected = expected.reshape(*expected.shape[:3], -1)
        real = step.operands.problem.data_type.real.dtype
        count = expected.size // self.plane.size
        padded = count | (name != "packed" and bool(step.launch.program.defines["ODD_COUNTS"]))
        reals = step.read(argument).view(real)[: 2 * padded * self.plane.size]
        parts = reals.reshape(-1, padded, run, 2, lanes)[:, :count]
        values = np.ascontiguousarray(parts.transpose(1, 0, 2, 4, 3))
        values = values.view(np.promote_types(real, np.complex64)).reshape(expected.shape)
        whole = np.isfinite(expected).all(axis=-1, keepdims=True)
        actual, other = (np.sort([z.real, z.imag]) for z in (values, expected))
        found = departure(actual, np.where(whole, other, np.nan), located=False)
        return Product(name, f"{axes}{', slot' * (values.ndim > 4)}, frequency", values, found)
