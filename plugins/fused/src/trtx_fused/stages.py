"""Decides which nodes are computed once and kept, and which ride along or are computed again by each reader."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from trtx_fused.nodes import (
    Apply,
    Attention,
    Constant,
    Dense,
    Heavy,
    Input,
    Join,
    Node,
    Output,
    Pick,
    Resize,
    Total,
)

# A node that takes more than this to compute again is kept.
_MOST_LOADS = 4
_MOST_NODES = 32
_DEEP = 1024  # the inputs of a product, from which on they are likely to crowd out the rest of a tile


@dataclass(eq=False)
class Stage:
    """A root, and the pointwise nodes after it that are computed while its result is still in registers.

    Attributes:
        members: The root first.
        reads: The kept nodes of other stages that it needs.
        depth: The most stages that come before it on any path.
    """

    members: list[Node]
    reads: dict[Node, "Stage"] = field(default_factory=dict)
    readers: dict["Stage", None] = field(default_factory=dict)
    outputs: list[Output] = field(default_factory=list)
    depth: int = 0

    @property
    def root(self) -> Node:
        return self.members[0]

    def read(self, nodes: dict[Node, "Stage"]) -> None:
        for node, other in nodes.items():
            self.reads[node], other.readers[self] = other, None
            self.depth = max(self.depth, other.depth + 1)


def reachable(nodes: Sequence[Node]) -> list[Node]:
    """Each after its sources."""
    found, waiting = set(nodes), list(nodes)
    while waiting:
        new = set(waiting.pop().sources) - found
        found |= new
        waiting += new
    return sorted(found, key=lambda node: node.serial)


def _is_deep(node: Node) -> bool:
    return isinstance(node, Dense) and not node.is_vector and node.terms >= _DEEP


def _moved_from(node: Node) -> list[Node]:
    return [one for source in node.sources for one in _moved_from(source)] if node.only_moves else [node]


class Schedule:
    def __init__(self, outputs: Sequence[Output]) -> None:
        self.stage_of: dict[Node, Stage] = {}
        self._kept_under: dict[Node, dict[Node, Stage]] = {}
        self._effort: dict[Node, tuple[int, int]] = {}
        """The loads of whole images and the nodes that computing one takes."""
        self.nodes = reachable([output.node for output in outputs])
        stored = {source for node in self.nodes if isinstance(node, Attention) for source in node.sources}
        leaving = {output.node for output in outputs}
        # Only a tensor that lies in memory can be fed to a pipeline. A chain may still compute it in place.
        stored.update(one for node in self.nodes if _is_deep(node) for one in _moved_from(node.sources[0]))
        for node in self.nodes:
            self._visit(node, keep=node in stored or node in leaving)
        for output in outputs:
            self.stage_of[output.node].outputs.append(output)
        self.stages = sorted(dict.fromkeys(self.stage_of.values()), key=lambda stage: stage.depth)

    def _visit(self, node: Node, *, keep: bool) -> None:
        under = {kept: stage for source in node.sources for kept, stage in self._kept_under[source].items()}
        efforts = [self._effort[source] for source in node.sources]
        loads = [int(isinstance(node, Input) and not node.is_vector), *(loads for loads, _ in efforts)]
        samples = 4 if isinstance(node, Resize) and node.mode != "nearest" else 1
        samples = 4 if isinstance(node, Pick) and len(set(node.picked)) > 1 else samples
        effort = (
            max(loads) if isinstance(node, Join) else sum(loads) * samples,
            1 + sum(n for _, n in efforts) * samples,
        )
        if isinstance(node, Apply) and (owner := self._owner(node)):
            owner.members.append(node)
            owner.read({kept: stage for kept, stage in under.items() if stage is not owner})
        elif keep or isinstance(node, Heavy) or effort[0] > _MOST_LOADS or effort[1] > _MOST_NODES:
            owner = Stage([node])
            owner.read(under)
        else:
            self._kept_under[node], self._effort[node] = under, effort
            return
        self.stage_of[node] = owner
        self._kept_under[node], self._effort[node] = {node: owner}, (int(not node.is_vector), 1)

    def _owner(self, node: Apply) -> Stage | None:
        """A stage that others read already cannot wait for more, since that could close a cycle."""
        found = []
        for stage in dict.fromkeys(self.stage_of[one] for one in node.sources if one in self.stage_of):
            others = [one for one in node.sources if self.stage_of.get(one) is not stage]
            waits = not all(isinstance(one, Constant) for one in others)
            circles = any(stage in self._kept_under[one].values() for one in others)
            if stage.root.matches(node) and not (isinstance(stage.root, Total) or circles or (waits and stage.readers)):
                found.append(stage)
        return max(found, key=lambda stage: stage.depth, default=None)

    def follower(self, stage: Stage) -> Stage | None:
        """The stage that could go on from this one's tile in shared memory."""
        if isinstance(stage.root, Total):
            return None
        fed = [one for one in stage.readers if isinstance(one.root, Heavy) and not isinstance(one.root, Attention)]
        fed = [one for one in fed if one.root.sources[0] in stage.members]
        return max(fed, key=lambda one: (isinstance(one.root, Total), self._height(one)), default=None)

    def _height(self, stage: Stage) -> int:
        """Tells a trunk from a side branch, by how near its first reader is."""
        return -min((reader.depth - stage.depth for reader in stage.readers), default=1 << 30)

    def paths(self) -> Iterator[list[Stage]]:
        """Every stage is on one, and any part of one may become a kernel."""
        seen: set[Stage] = set()
        for first in self.stages:
            path, stage = [], first if first not in seen else None
            while stage:
                path.append(stage)
                stage = self.follower(stage)
            seen.update(path)
            if path:
                yield path


def is_gate(path: Sequence[Stage]) -> bool:
    """Whether it works on one vector for each image, and for one stage alone, whose every block could repeat it."""
    *inner, last = path
    return (
        all(isinstance(one.root, Dense) and one.root.sources[0].is_vector and one.root.is_vector for one in path)
        and all(len(one.readers) == 1 and not one.outputs for one in path)
        and len({node for reader in last.readers for node, stage in reader.reads.items() if stage is last}) == 1
        and not any(reader.root.is_vector for reader in last.readers)
        and all(len(one.reads) == 1 for one in [*inner[1:], last][: len(inner)])
    )
