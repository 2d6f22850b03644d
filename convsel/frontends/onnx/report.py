"""`Report`: what became of each node of a model."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from itertools import count
from typing import Literal

from convsel.frontends.onnx.model.structure import Node
from convsel.frontends.onnx.placement import NO_KERNEL
from convsel.frontends.onnx.prepared import PreparedModel
from convsel.frontends.onnx.rules import RULES
from convsel.frontends.onnx.stages import Stage
from convsel.graph.assemble import Section
from convsel.graph.operators.base import Member
from convsel.problem.data_types import DataType

Place = Literal["device", "host", "folded", "unplanned"]

_WHOLLY_ON_HOST = (
    "The whole model runs on ONNX Runtime: by estimate, no part of it has convolutions that would"
    " save more time on the device than running it there costs."
)
_VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Identity", "Dropout")
_USUALLY_FOLDED = ("Shape", "Size", "ConstantOfShape", "Range")
"""These have no kernels, but their results are constant as a rule once the sizes are known."""


@dataclass(frozen=True)
class NodeReport:
    """How a session runs one node of its model.

    Attributes
    ----------
    name, operator : str
        The node's name, or else that of its first output, and its ONNX operator.
    place : {"device", "host", "folded", "unplanned"}
        Where it runs. A folded node was computed ahead. An unplanned one waits for its sizes.
    detail : str
        The same in words. For a node on the host, this says why it is there.
    method, variant, problem, reason : str or None
        For a convolution: the chosen method and variant, its problem string, and why they won.
    fused_into : str or None
        The name of the node whose kernel also computes this one.
    seconds : float or None
        Its median time, if the report is from `InferenceSession.profile`.
    piece : int or None
        For a node on the host, which of the run's calls of ONNX Runtime computes it, from 1.

    Examples
    --------
    >>> import onnx.parser
    >>> from convsel.onnx import InferenceSession
    >>> text = "net (float[4] x) => (int64[1] y) { r = Relu (x) y = ArgMax (r) }"
    >>> model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 19]>' + text)
    >>> last = InferenceSession(model).report.nodes[-1]
    >>> last.operator, last.place, last.piece
    ('ArgMax', 'host', 1)
    """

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
    piece: int | None = None


@dataclass(frozen=True, repr=False)
class Report:
    """How a session runs its model. It prints as a table, and iterates over `nodes`.

    Attributes
    ----------
    device : str
        The name of the session's device.
    nodes : tuple of NodeReport
        The model's nodes in order, with functions inlined and Constant nodes left out. The nodes
        of any branch that has replaced its If node come last.
    notes : tuple of str
        Why the whole model runs on ONNX Runtime, or what the driver refused, so that the model was
        planned again without it. With a lower precision, how many convolutions have it.
    precision : {"f16", "bf16"} or None
        The precision that the session was asked for.

    Examples
    --------
    >>> import onnx.parser
    >>> from convsel.onnx import InferenceSession
    >>> text = "net (float[4] x) => (int64[1] y) { r = Relu (x) y = ArgMax (r) }"
    >>> model = onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 19]>' + text)
    >>> [node.name for node in InferenceSession(model).report]
    ['r', 'y']
    """

    device: str
    nodes: tuple[NodeReport, ...]
    notes: tuple[str, ...] = ()
    precision: str | None = None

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
        """Render the report as a section of a web page, which loads and runs nothing.

        Parameters
        ----------
        heading : str, optional
            A sentence to show above the table.

        Returns
        -------
        str
            The HTML, in which all names from the model are escaped.
        """
        import jinja2

        source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
        template = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        by_kind = defaultdict[str, float](float)
        for each in (node for node in self if node.seconds):
            by_kind[each.method or each.operator] += each.seconds or 0
        kinds = sorted(by_kind.items(), key=lambda each: -each[1])
        return template.from_string(source).render(report=self, heading=heading, kinds=kinds)


def lacks_kernel(node: Node) -> str | None:
    """Return why a node is on the host at any size, if it is."""
    return None if node.operator in RULES or node.operator in _USUALLY_FOLDED else NO_KERNEL


def report_of(
    model: PreparedModel, device: str, stages: Sequence[Stage], seconds: Mapping[int, float]
) -> Report:
    """Describe the stages that have been planned. `seconds` has any times, by node number."""
    sections, fused_into = defaultdict[int, list[Section]](list), dict[int, int]()
    consumers, on_host, notes = dict[int, int](), dict[int, tuple[int, str]](), list[str]()
    nodes, piece_numbers = list(model.main_nodes), count(1)
    for stage in stages:
        consumers |= stage.lowered.consumers
        nodes += stage.lowered.inlined
        for piece, number in zip(stage.pieces, piece_numbers, strict=False):
            on_host |= {node.number: (number, stage.lowered.host[node]) for node in piece.nodes}
        notes += stage.compiled.notes
        for section in stage.executable.sections if stage.executable else ():
            if section.nodes:
                sections[section.nodes[0]].append(section)
                fused_into |= dict.fromkeys(section.nodes[1:], section.nodes[0])
    unplanned = set(stages[-1].lowered.later if stages else model.nodes)

    def row(node: Node) -> NodeReport:
        number = node.number
        base = NodeReport(node.name, node.op_type, "device", "", seconds=seconds.get(number))
        if number in on_host:
            piece, reason = on_host[number]
            return replace(base, place="host", detail=f"on the host: {reason}", piece=piece)
        if node in unplanned and (cause := model.for_host.get(node) or lacks_kernel(node)):
            return replace(base, place="host", detail=f"on the host: {cause}")
        if node in unplanned:
            return replace(base, place="unplanned", detail="planned when its sizes are known")
        if number not in consumers:
            return replace(base, place="folded", detail="folded: its result is known, or not used")
        if number in sections:
            return _with_sections(base, sections[number])
        if node.subgraphs:
            return replace(base, detail="replaced by the branch that it takes")
        if node.operator in _VIEWS and number not in fused_into:
            return replace(base, detail="a view, which moves nothing")
        while number not in sections and number not in fused_into:
            if consumers[number] == number:
                return replace(base, detail="needs no work")
            number = consumers[number]
        name = model.all_nodes[fused_into.get(number, number)].name
        return replace(base, detail=f"fused into {name}", fused_into=name)

    members = {c.node: c for group in sections.values() for s in group for c in s.convolutions}
    rows = (_with_choice(row(node), members.get(node.number)) for node in nodes)
    return Report(device, tuple(rows), tuple(dict.fromkeys(notes)))


def host_report(device: str, reasons: Mapping[Node, str]) -> Report:
    """Describe a model that runs wholly on ONNX Runtime."""
    rows = (
        NodeReport(node.name, node.op_type, "host", f"on the host: {reason}", piece=1)
        for node, reason in reasons.items()
    )
    return Report(device, tuple(rows), (_WHOLLY_ON_HOST,))


def with_precision(report: Report, precision: DataType | None) -> Report:
    """Add a session's precision to its report, and to the row of each convolution that has it."""
    if precision is None:
        return report
    name, convolutions = precision.name.lower(), [row for row in report if row.problem]
    lowered = {row for row in convolutions if f"type={name}" in str(row.problem).split()}
    rows = (replace(r, detail=f"{r.detail}, in {name}") if r in lowered else r for r in report)
    note = (
        f"The precision is {name}, which {len(lowered)} of the device's {len(convolutions)}"
        " convolutions have. Nodes on the host keep their own types."
    )
    return Report(report.device, tuple(rows), (*report.notes, note), name)


def _with_choice(row: NodeReport, convolution: Member | None) -> NodeReport:
    if convolution is None:
        return row
    _, problem, chosen = convolution
    row = replace(row, method=str(chosen.method), variant=chosen.variant)
    return replace(row, problem=str(problem), reason=chosen.reason)


def _with_sections(row: NodeReport, sections: list[Section]) -> NodeReport:
    texts = []
    for each in sections:
        texts.append(each.summary)
        if (chosen := each.selection) and each.problem:
            texts[-1] = f"{chosen.method} in {each.problem.data_layout} ({chosen.variant})"
    return replace(row, detail=", ".join(dict.fromkeys(texts)))
