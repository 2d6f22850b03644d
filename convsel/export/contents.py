"""`Export`: what an exported folder is written from."""

from collections.abc import Sequence
from dataclasses import dataclass

from convsel.export.samples import Sample
from convsel.graph.assemble import Network


@dataclass(frozen=True)
class Export:
    """A network, with a name for each of its sections, and any sample for `run --check`."""

    network: Network
    section_names: Sequence[str]
    sample: Sample | None
