"""A network on a device that is present."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from convsel.errors import GroupTooLarge, KernelFault
from convsel.graph.assemble import Network
from convsel.graph.target import Target
from convsel.runtime.executors.by_parts import PartsExecutor
from convsel.runtime.opencl.device import OpenCLDevice
from convsel.runtime.tensors.arrays import AnyArray


class Loaded:
    """Built kernels and packed weights. It holds nothing of the graph."""

    def __init__(
        self, plan_for: Callable[[Target], Network], device: OpenCLDevice, target: Target
    ) -> None:
        self.notes: list[str] = []
        """What the driver refused, so that the network was planned again without it."""
        while True:
            network = plan_for(target)
            try:
                self.executor = PartsExecutor(device, network.plan)
                break
            except GroupTooLarge as refusal:
                if refusal.largest >= target.facts.max_group_size:
                    raise
                target = replace(
                    target, facts=replace(target.facts, max_group_size=refusal.largest)
                )
                self.notes.append(f"Larger work-groups were left out, as {refusal}.")
            except KernelFault as fault:
                if all(section.is_portable for section in network.sections):
                    raise
                target = replace(target, portable=True)
                self.notes.append(
                    f"Variants that are not plain OpenCL C were left out after a {fault}."
                )
        for part, parameters in network.parameters.items():
            for buffer, values in parameters.items():
                self.executor.load(buffer, values())
            self.executor.prepare_part(part)
        device.sync()
        self.target, self.sections = target, network.sections
        self.inputs, self.outputs = network.inputs, network.outputs

    def seconds(self, inputs: Sequence[AnyArray]) -> list[float]:
        """Run once, and give each section's time."""
        times = self.executor.run_timed(inputs)
        return [times[str(number)] for number in range(len(self.sections))]
