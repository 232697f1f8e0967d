"""Gives each write of a variable a name of its own."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from trtx import Op
from trtx_paddle._program import Block, Program, Write, reads, rename, warn_of_state

# Outputs that only training changes. Such an output is often the op's own weight, which a second op may read.
_TRAINING_STATE = {"MeanOut", "VarianceOut", "OutState", "OutAccum", "DropoutState"}


class Names:
    """Hands out names that no tensor has."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)
        self._counts: Counter[str] = Counter()

    def like(self, name: str) -> str:
        while True:
            self._counts[name] += 1
            if (fresh := f"{name}@{self._counts[name]}") not in self._taken:
                self._taken.add(fresh)
                return fresh


def single_assignment(program: Program, names: Names, *, in_block: bool = False) -> Program:
    """The last write keeps the variable's name, unless an input or a weight that is read has it."""
    ops = [without_state(op, program) for op in program.ops]
    writes_left = Counter(name for op in ops for name in set(op.writes))
    types, weights = dict(program.types), dict(program.weights)
    current: dict[str, str] = {}
    seen: set[str] = set()
    writes = dict(program.writes)
    for index, op in enumerate(ops):
        seen.update(reads(op))
        written = {}
        for name in dict.fromkeys(op.writes):
            writes_left[name] -= 1
            if name in weights and name not in current:
                if name in seen:
                    warn_of_state(program.label, name)
                else:
                    del weights[name]
            written[name] = names.like(name) if writes_left[name] or name in program.inputs or name in weights else name
            if name in types:
                types[written[name]] = types[name]
            is_write = name in op.reads or (op.type == "assign" and (name in current or name in seen))  # no mere reuse
            if is_write and not _only_rebinds(op, in_block=in_block):
                writes[written[name]] = Write(current.get(name, name), written[name])
        ops[index] = rename(op, current, written)
        current.update(written)
    outputs = [current.get(name, name) for name in program.outputs]
    program = replace(program, weights=weights, ops=ops, outputs=outputs, types=types)
    return replace(program, writes=writes if program.is_json else _item_assignments(program) | writes)


def _only_rebinds(op: Op, *, in_block: bool) -> bool:
    """Control flow passes its values on through variables, though the user's program writes into no tensor."""
    return (in_block and op.type == "assign") or any(isinstance(value, Block) for value in op.attrs.values())


def _item_assignments(program: Program) -> dict[str, Write]:
    """Paddle 2.6 exports `x[i] = y` with a new variable for the result, which stands for `x` from there on.

    `slice_scatter` and `select_scatter` export the same op, but leave `x` as it is.
    """
    writes, read_later = {}, set(program.outputs)
    for op in reversed(program.ops):
        if op.type == "set_value" and "Input" in op.inputs and op.writes:
            target, result = op.inputs["Input"][0], op.writes[0]
            if target not in read_later and "_scatter" not in result:
                writes[result] = Write(target, result, is_in_place=False)
        read_later.update(reads(op))
    return writes


def without_state(op: Op, program: Program) -> Op:
    def is_state(slot: str, names: tuple[str, ...]) -> bool:
        unchanged = slot == "OutScale" and (names == op.inputs.get("InScale") or names == op.inputs.get("Scale"))
        return unchanged or (slot in _TRAINING_STATE and names[0] in program.weights)

    outputs = {slot: names for slot, names in op.outputs.items() if not is_state(slot, names)}
    return op if len(outputs) == len(op.outputs) else Op(op.type, op.inputs, outputs, op.attrs)
