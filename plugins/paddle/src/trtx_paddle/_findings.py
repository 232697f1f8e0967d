"""What loading notes about the ops that cannot be converted, when it makes an outline."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from trtx import Op, TensorType
from trtx.ext import Signature, SlotUse
from trtx_paddle._program import ARRAY, Positions
from trtx_paddle._value import Builder


@dataclass
class Findings:
    """`positions` and `weights` are the program's."""

    positions: Mapping[str, Positions]
    weights: Collection[str]
    signatures: dict[str, Signature] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)

    def describe(self, op: Op, builder: Builder) -> None:
        def type_of(name: str) -> TensorType | None:
            if name in builder.constants and name not in self.weights:
                return TensorType.of(builder.constants[name])
            type_ = builder.types.get(name)
            return None if type_ == ARRAY else type_

        def uses(slots: Mapping[str, tuple[str, ...]], lists: Mapping[str, bool]) -> dict[str, SlotUse]:
            filled = {slot: slots.get(slot, ()) for slot in {**lists, **slots}}
            return {
                slot: SlotUse(tuple(map(type_of, names)), lists.get(slot, len(names) > 1))
                for slot, names in filled.items()
            }

        if op.type not in self.signatures:
            operands, results = self.positions.get(op.type) or Positions({}, {})
            by_position = op.type in self.positions
            self.signatures[op.type] = Signature(uses(op.inputs, operands), uses(op.outputs, results), by_position)
