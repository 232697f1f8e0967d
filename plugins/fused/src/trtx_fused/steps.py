"""What one kernel does, step by step, whatever the size of its tiles."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from trtx_fused.nodes import (
    POINT,
    Across,
    Apply,
    Attention,
    Constant,
    Dense,
    Heavy,
    Node,
    Output,
    Total,
)
from trtx_fused.sizes import Unfit
from trtx_fused.stages import Stage


@dataclass(eq=False)
class Step:
    """Computes a tile of `node`, and of the pointwise `members` after it.

    Attributes:
        loads: Whether it fetches what it needs from the GPU's memory, rather than from its `source`.
        vector: Whether its tile is one pixel with all its lanes, whatever the kernel's tile.
        user: The step whose tile decides that of this one, as its source or as an operand.
        held: What it leaves in shared memory.
        copied: What is copied into that memory first, to be worked on in place unless it is the `node` itself.
        operands: The steps that hold what it reads besides its source.
        stores: What it writes for later kernels.
    """

    node: Node
    loads: bool
    vector: bool
    members: Sequence[Node] = ()
    source: "Step | None" = None
    user: "Step | None" = None
    held: Node | None = None
    copied: Node | None = None
    operands: dict[Node, "Step"] = field(default_factory=dict)
    stores: Sequence[Node] = ()
    outputs: Sequence[Output] = ()

    @property
    def only_copies(self) -> bool:
        return self.copied is self.node and not (self.members or self.stores or self.outputs)

    @property
    def heavy(self) -> Heavy | None:
        return self.node if isinstance(self.node, Heavy) and not self.loads else None


class Chain:
    """Stages of which each goes on from the tile of the one before. Raises `Unfit` if they cannot share a kernel.

    Attributes:
        gate: Stages that every block repeats for its image.
        steps: In the order in which they run.
        trunk: The steps of the stages themselves, and the one that loads for the first.
        spans: What a tile lies in: an "image" by rows and columns, the "pixels" of one in a line, or "all" of them.
        piped: The products whose weights pass through shared memory while they run. If the chain is `fed`, so do the
            inputs of the first, which then has no step for a source.
    """

    def __init__(
        self,
        stages: Sequence[Stage],
        gate: Sequence[Stage],
        stage_of: Mapping[Node, Stage],
        piped: Sequence[Node] = (),
        *,
        fed: bool = False,
    ) -> None:
        self.stages, self.gate, self._stage_of = stages, gate, stage_of
        self._fed = stages[0].root if fed else None
        self._inside = {*stages, *gate}
        self.reads = {
            node: of for stage in (*gate, *stages) for node, of in stage.reads.items() if of not in self._inside
        }
        # Launches go in the order of their first stages.
        if any(stage.depth >= stages[0].depth for stage in self.reads.values()):
            raise Unfit("a later stage needs what is not ready for the first")
        if self._fed and not (self._fed in piped and self.is_copy(self._fed.sources[0])):
            raise Unfit("its first product needs more than a copy of each pixel")
        self._loads: list[Step] = []
        self._vectors: dict[Node, Step] = {}
        gating = self._linked(gate, vector=True)
        early, self._loads = self._loads, []
        if gate:
            (gating[-1].held,) = (n for s in gate[-1].readers for n, of in s.reads.items() if of is gate[-1])
            self._vectors[gating[-1].held] = gating[-1]
        self.trunk = self._linked(stages, vector=False)
        self.steps = [*early, *gating, *sorted(self._loads, key=lambda step: not step.vector), *self.trunk]
        heavy = [step.heavy for step in self.trunk if step.heavy and step.heavy is not self._fed]
        slides, attends = any(one.window != POINT for one in heavy), isinstance(stages[0].root, Attention)
        if slides and attends:
            raise Unfit("attention has no rows and columns")
        by_image = attends or self._vectors or isinstance(stages[-1].root, Total)
        self.spans: Literal["image", "pixels", "all"] = "image" if slides else "pixels" if by_image else "all"
        self.last = self.trunk[-1 - isinstance(stages[-1].root, Total)]
        self.sliced = self._sliceable()
        self.piped = [step for step in self.trunk if step.heavy in piped]

    @property
    def key(self) -> Hashable:
        """Chains with the same one can take each other's kernels."""
        return tuple(self.stages), tuple(self.gate), tuple(step.node for step in self.piped), self._fed

    def _sliceable(self) -> list[Step]:
        """The last steps, of which each block can take a slice of the lanes."""
        found: list[Step] = []
        for step in reversed(self.trunk):
            if isinstance(step.heavy, Across) or (isinstance(step.heavy, Attention) and found):
                break
            found.append(step)
            if isinstance(step.heavy, Dense) and not step.heavy.block:
                break
        return found

    def _linked(self, stages: Sequence[Stage], *, vector: bool) -> list[Step]:
        steps: list[Step] = []
        for stage in stages:
            root, *members = stage.members
            wanted = {node for reader in stage.readers if reader not in self._inside for node in reader.reads}
            stores = [node for node in stage.members if node in wanted]
            step = Step(root, not isinstance(root, Heavy), vector, members, stores=stores, outputs=stage.outputs)
            if step.loads:
                self._find_vectors(step, root.sources)
            elif not isinstance(root, Attention) and root is not self._fed:
                steps = steps or [self._load(root.sources[0], vector=vector)]
                if steps[-1].loads and not vector:
                    steps[-1].copied = self._copy_under(steps[-1].node)
                step.source, steps[-1].user, steps[-1].held = steps[-1], step, root.sources[0]
            steps.append(step)
            for node in (one for member in members for one in member.sources):
                if node not in stage.members and node not in step.operands and not isinstance(node, Constant):
                    step.operands[node] = self._holder(node, steps)
        for at, step in enumerate(steps):
            if (step.stores or step.outputs) and not all(map(_covers_source, steps[at + 1 :])):
                raise Unfit("the tiles leave out pixels that are needed elsewhere")
        return steps

    def _holder(self, node: Node, steps: Sequence[Step]) -> Step:
        user = steps[-1]
        if node.is_vector and not user.node.is_vector:
            return self._vector(node)
        for at, step in enumerate(steps):
            if step.held is node and step.node.matches(user.node) and all(map(_keeps_places, steps[at + 1 :])):
                return step
        load = self._load(node, vector=user.vector)
        load.user = user
        self._loads.append(load)
        return load

    def _vector(self, node: Node) -> Step:
        if node not in self._vectors:
            self._loads.append(step := self._load(node, vector=True))
            self._vectors[node] = step
        return self._vectors[node]

    def _load(self, node: Node, *, vector: bool) -> Step:
        step = Step(node, loads=True, vector=vector, held=node)
        self._find_vectors(step, [node])
        step.copied = None if vector else self._copy_under(node)
        return step

    def _copy_under(self, node: Node) -> Node | None:
        """What can be copied into a buffer for the node to be computed from there, in place."""
        if self.is_copy(node):
            return node
        sources = node.sources if isinstance(node, Apply) and node not in self.reads else ()
        return next(filter(None, (self._copy_under(one) for one in sources if one.matches(node))), None)

    def _find_vectors(self, step: Step, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if isinstance(node, Constant):
                continue
            if node in self._vectors or (node.is_vector and not step.node.is_vector):
                step.operands[node] = self._vector(node)
            elif node not in self._stage_of:
                self._find_vectors(step, node.sources)
            elif self._stage_of[node] in self._inside:
                raise Unfit("it needs pixels of its own from other tiles")

    def is_kept(self, node: Node) -> bool:
        return node in self.reads

    def is_copy(self, node: Node) -> bool:
        """Whether each of its groups lies in memory as it is."""
        if node in self._stage_of:
            return node in self.reads and not isinstance(node, Total)
        return node.only_moves and all(map(self.is_copy, node.sources))


def _axes(step: Step) -> Iterator[tuple[int, int, int, int]]:
    """The stride, the reach beyond the first pixel and the two paddings of each axis."""
    window = step.heavy.window if step.heavy else POINT
    reaches = ((size - 1) * gap for size, gap in zip(window.sizes, window.dilations, strict=True))
    return zip(window.strides, reaches, window.before, window.after, strict=True)


def _keeps_places(step: Step) -> bool:
    return all(stride == 1 and before + after == reach and after >= 0 for stride, reach, before, after in _axes(step))


def _covers_source(step: Step) -> bool:
    """Whether each pixel of its source lies in the tile whose share it is."""
    return all(before + after >= reach and reach - before >= stride - 1 for stride, reach, before, after in _axes(step))
