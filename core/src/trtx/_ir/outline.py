"""A model as far as its graph file tells, for people who want to know whether it will work."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from trtx._ir.graph import Graph, Op
from trtx._ir.types import TensorType


@dataclass(frozen=True)
class SlotUse:
    """What one op has in a slot: the type that the file declares for each tensor, with the value of a small constant.

    A slot with no tensors is an optional one that is left out.
    """

    types: tuple[TensorType | None, ...]
    is_list: bool = False


@dataclass(frozen=True)
class Signature:
    """The slots of an op that no package offers, as the first op of its type uses them.

    If `by_position`, the file has operands and results in this order, and the slots' names are made up.
    """

    inputs: Mapping[str, SlotUse]
    outputs: Mapping[str, SlotUse]
    by_position: bool = False

    @classmethod
    def of(cls, op: Op) -> "Signature":
        """With no types."""
        inputs, outputs = (
            {slot: SlotUse((None,) * len(names), len(names) > 1) for slot, names in side.items()}
            for side in (op.inputs, op.outputs)
        )
        return cls(inputs, outputs)


@dataclass(frozen=True)
class Outline:
    """A graph to look at, and never to run.

    Attributes:
        has_weights: If not, the graph's weights are made up.
        signatures: By op type.
        refusals: Why loading would stop at an op, by the op's first output. The graph holds that op as it was.
    """

    graph: Graph
    has_weights: bool = True
    signatures: Mapping[str, Signature] = field(default_factory=dict)
    refusals: Mapping[str, str] = field(default_factory=dict)
