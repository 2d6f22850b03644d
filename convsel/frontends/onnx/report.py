"""`Report`: what became of each node of a model."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from typing import Literal

from convsel.frontends.onnx.model import Interface
from convsel.frontends.onnx.stages import Stage
from convsel.graph.assemble import Section

Place = Literal["device", "host", "folded", "unplanned"]


@dataclass(frozen=True)
class NodeReport:
    """One node. A convolution has its method, variant and problem, and the selector's reason."""

    name: str
    operator: str
    place: Place
    detail: str
    method: str | None = None
    variant: str | None = None
    problem: str | None = None
    reason: str | None = None
    fused_into: str | None = None
    seconds: float | None = None
    """Measured, if the report is from `InferenceSession.profile`."""


@dataclass(frozen=True, repr=False)
class Report:
    """The model's nodes in order, with functions inlined and Constant nodes left out."""

    device: str
    nodes: tuple[NodeReport, ...]
    notes: tuple[str, ...] = ()

    def __iter__(self) -> Iterator[NodeReport]:
        return iter(self.nodes)

    @property
    def on_host(self) -> tuple[NodeReport, ...]:
        """The nodes that do not run on the device."""
        return tuple(each for each in self.nodes if each.place == "host")

    @property
    def summary(self) -> str:
        """How many nodes are where."""
        counts = Counter(each.place for each in self.nodes)
        places = {"host": "on the host", "folded": "folded", "unplanned": "not planned yet"}
        others = (f", {counts[key]} {text}" for key, text in places.items() if counts[key])  # type: ignore[index]
        return f"{len(self.nodes)} nodes: {counts['device']} on {self.device}{''.join(others)}"

    def __str__(self) -> str:
        widths = [
            min(48, max((len(getattr(n, key)) for n in self), default=0))
            for key in ("name", "operator")
        ]
        lines = [
            f"{each.name:{widths[0]}}  {each.operator:{widths[1]}}  {each.detail}"
            + (f"  {each.seconds * 1e3:.3g} ms" if each.seconds else "")
            for each in self
        ]
        return "\n".join([*lines, self.summary, *self.notes])

    __repr__ = __str__

    def html(self, heading: str = "") -> str:
        """A section for a page. Its texts are escaped, and it loads and runs nothing."""
        import jinja2

        source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
        template = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        by_kind = defaultdict[str, float](float)
        for each in (node for node in self if node.seconds):
            by_kind[each.method or each.operator] += each.seconds or 0
        kinds = sorted(by_kind.items(), key=lambda each: -each[1])
        return template.from_string(source).render(report=self, heading=heading, kinds=kinds)


def report_of(
    interface: Interface,
    device: str,
    stages: Sequence[Stage],
    without_kernels: Mapping[int, str],
    seconds: Mapping[int, float],
) -> Report:
    """`stages` are those planned so far, and `seconds` the times that there are, by node."""
    leads, fused = defaultdict[int, list[Section]](list), dict[int, int]()
    consumers, hosted, notes = dict[int, int](), dict[int, str](), list[str]()
    for stage in stages:
        consumers |= stage.lowered.consumers
        hosted |= {host.node.number: reason for host, reason in stage.lowered.host}
        notes += stage.loaded.notes if stage.loaded else ()
        for section in stage.loaded.sections if stage.loaded else ():
            if section.nodes:
                leads[section.nodes[0]].append(section)
                fused |= dict.fromkeys(section.nodes[1:], section.nodes[0])
    waiting = (
        [n.number for n in stages[-1].lowered.later] if stages else range(len(interface.nodes))
    )
    unplanned = set(waiting)

    def row(number: int) -> NodeReport:
        own = NodeReport(*interface.nodes[number], "device", "", seconds=seconds.get(number))
        if reason := hosted.get(number) or (number in unplanned and without_kernels.get(number)):
            return replace(own, place="host", detail=f"on the host: {reason}")
        if number in unplanned:
            return replace(own, place="unplanned", detail="planned when its sizes are known")
        if number not in consumers:
            return replace(own, place="folded", detail="folded: its result is known, or not used")
        if number in leads:
            return _leading(own, leads[number])
        if own.operator in _VIEWS and number not in fused:
            return replace(own, detail="a view, which moves nothing")
        while number not in leads and number not in fused and consumers[number] != number:
            number = consumers[number]
        if number not in leads and number not in fused:
            return replace(own, detail="needs no work")
        name = interface.nodes[fused.get(number, number)][0]
        return replace(own, detail=f"fused into {name}", fused_into=name)

    return Report(device, tuple(map(row, range(len(interface.nodes)))), tuple(dict.fromkeys(notes)))


_VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Identity", "Dropout")


def _leading(row: NodeReport, sections: list[Section]) -> NodeReport:
    texts = []
    for each in sections:
        texts.append(each.summary)
        if (chosen := each.selection) and each.problem:
            texts[-1] = f"{chosen.method} in {each.problem.data_layout} ({chosen.variant})"
            row = replace(row, method=str(chosen.method), variant=chosen.variant)
            row = replace(row, problem=str(each.problem), reason=chosen.reason)
    return replace(row, detail=", ".join(dict.fromkeys(texts)))
