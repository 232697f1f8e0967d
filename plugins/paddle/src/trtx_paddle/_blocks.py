"""Turns the blocks of a protobuf file, which assign to outer variables, into ops with parameters and results."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from trtx import Op, TrtxError
from trtx.tooling import check_limit
from trtx_paddle._files import Damage
from trtx_paddle._program import ARRAY, Block, Program, placeholder, reads
from trtx_paddle._versions import without_state

_CONDITIONAL = ("conditional_block", "conditional_block_infer")
_UNDEFINED = "undefined_var"  # how dy2static names a variable that a loop or a branch sets first


@dataclass(frozen=True)
class BlockNumbers:
    """An attribute that names blocks of the file."""

    numbers: tuple[int, ...]


class Blocks:
    """The ops of each block of a file. The program has the declared types, and the ops of the first block."""

    def __init__(self, program: Program, blocks: Sequence[Sequence[Op]]) -> None:
        self.program, self._blocks, self._taken = program, blocks, {0}

    def structured(self) -> list[Op]:
        program = self.program
        return _Walk(self, program.ops, {*program.inputs, *program.weights}, program.outputs, 0).run()

    def take(self, op: Op) -> list[Op]:
        """The ops of an op's block."""
        given = op.attrs["sub_block"]
        number = given.numbers[0] if isinstance(given, BlockNumbers) else -1
        if number in self._taken or not 0 < number < len(self._blocks):
            raise Damage(f"{op} has no block of its own")
        self._taken.add(number)
        return [without_state(one, self.program) for one in self._blocks[number]]


@dataclass
class _Branch:
    """Paddle writes an `if` as a conditional block for each side, and a `select_input` for each result.

    Attributes:
        sides: The ops for either value of the condition.
        selected: For each result, the variable that it is taken from at the end of either side.
        assigned: The outer variables that the sides write.
    """

    condition: str
    sides: dict[bool, list[Op]] = field(default_factory=dict)
    selected: dict[str, dict[bool, str]] = field(default_factory=dict)
    assigned: dict[str, None] = field(default_factory=dict)
    reads: set[str] = field(default_factory=set)

    def must_precede(self, read: Collection[str], written: Collection[str]) -> bool:
        own = {*self.assigned, *self.selected}
        return not own.isdisjoint((*read, *written)) or not self.reads.isdisjoint(written)


class _Walk:
    """Through one block, before which the `defined` variables have values, and after which the `wanted` are read."""

    def __init__(
        self, blocks: Blocks, ops: Sequence[Op], defined: Collection[str], wanted: Collection[str], depth: int
    ) -> None:
        check_limit("nesting", depth, blocks.program.label)
        self._blocks, self._program, self._given, self._depth = blocks, blocks.program, ops, depth
        self._defined, self._ops, self._now = set(defined), list[Op](), 0
        self._last_reads = {name: index for index, op in enumerate(ops) for name in reads(op)}
        self._last_reads |= dict.fromkeys(wanted, len(ops))
        self._tests: dict[str, tuple[str, bool]] = {}
        """For a variable that only negates or casts a condition, that condition and its value where this is true."""
        self._open: _Branch | None = None

    def run(self) -> list[Op]:
        for op in self._given:
            if op.type in _CONDITIONAL:
                self._add_side(op)
            elif op.type == "select_input" and len(op.inputs["X"]) == 2:
                self._add_selection(op)
            else:
                self._add(self._loop(op) if op.type == "while" else self._plain(op))
            self._now += 1
        self._close()
        return self._ops

    def _plain(self, op: Op) -> Op:
        if any(isinstance(value, BlockNumbers) for value in op.attrs.values()):
            raise self._refusal(op)
        if op.type == "write_to_array":
            return replace(op, inputs={**op.inputs, "Array": op.writes})
        if op.type == "assign_value" and op.writes[0].startswith(_UNDEFINED) and op.writes[0] in self._program.types:
            return placeholder(op.writes[0], self._program.types[op.writes[0]])
        return op

    def _loop(self, op: Op) -> Op:
        condition, ops = op.inputs["Condition"][0], self._blocks.take(op)
        written = {name for one in ops for name in one.writes}
        state = [name for name in dict.fromkeys(op.outputs.get("Out", ())) if name in written]
        self._close()
        self._define(state)
        body = _Walk(self._blocks, ops, self._defined, [condition, *state], self._depth + 1).run()
        block = Block.of(state, body, [condition, *state])
        return Op("while", {"Condition": condition, "X": state}, {"Out": state}, {"body": block})

    def _add_side(self, op: Op) -> None:
        if not op.attrs.get("is_scalar_condition"):
            raise self._refusal(op)
        ops, assigned = self._blocks.take(op), op.outputs.get("Out", ())
        condition, truth = self._test(op.inputs["Cond"][0])
        branch = self._open
        if not branch or branch.condition != condition or truth in branch.sides or branch.selected:
            branch = self._begin(condition)
        self._define([name for name in op.inputs.get("Input", ()) if self._program.types.get(name) == ARRAY])
        side = branch.sides[truth] = _Walk(self._blocks, ops, self._defined, assigned, self._depth + 1).run()
        written = {name for one in side for name in one.writes}
        branch.assigned |= dict.fromkeys(name for name in assigned if name in written)
        branch.reads.update(name for one in side for name in reads(one))

    def _add_selection(self, op: Op) -> None:
        condition, truth = self._test(op.inputs["Mask"][0])
        branch, choices = self._open, op.inputs["X"]
        if not branch or branch.condition != condition or not branch.selected.keys().isdisjoint(choices):
            branch = self._begin(condition)
        self._define([name for name in choices if name not in branch.assigned])
        branch.selected[op.writes[0]] = {not truth: choices[0], truth: choices[1]}
        branch.reads.update(choices)

    def _test(self, name: str) -> tuple[str, bool]:
        return self._tests.get(name, (name, True))

    def _begin(self, condition: str) -> _Branch:
        self._close()
        self._open = _Branch(condition, reads={condition})
        return self._open

    def _close(self) -> None:
        if not (branch := self._open):
            return
        self._open = None
        kept = [name for name in branch.assigned if name not in branch.selected and self._is_read_later(name)]
        blocks = {}
        for name, truth in (("then", True), ("otherwise", False)):
            results = [*(choices[truth] for choices in branch.selected.values()), *kept]
            blocks[name] = Block.of((), branch.sides.get(truth, ()), results)
            self._define(blocks[name].captures)
        self._add(Op("if", {"Cond": branch.condition}, {"Out": [*branch.selected, *kept]}, blocks))

    def _is_read_later(self, name: str) -> bool:
        return name in self._defined or self._last_reads.get(name, -1) >= self._now

    def _add(self, op: Op) -> None:
        if self._open and self._open.must_precede(reads(op), op.writes):
            self._close()
        self._define([name for name in reads(op) if self._program.types.get(name) == ARRAY])
        self._ops.append(op)
        if not self._defined.isdisjoint(op.writes):
            self._tests = {name: test for name, test in self._tests.items() if {name, test[0]}.isdisjoint(op.writes)}
        self._defined.update(op.writes)
        source = self._program.types.get(next(iter(op.reads), ""))
        if op.type in ("logical_not", "cast") and source and source.dtype == bool and op.reads != op.writes:
            condition, truth = self._test(op.reads[0])
            self._tests[op.writes[0]] = condition, truth == (op.type == "cast")

    def _define(self, names: Collection[str]) -> None:
        """Paddle starts an array empty, and lets a variable pass through a loop or a branch before it is set."""
        for name in names:
            if name not in self._defined and name in self._program.types:
                self._ops.append(placeholder(name, self._program.types[name]))
                self._defined.add(name)

    def _refusal(self, op: Op) -> TrtxError:
        return TrtxError(
            f"{self._program.label} has {op}, which is control flow over sequences (LoD tensors) or of a kind that "
            "paddle.jit.save does not write. Export the model again from dynamic mode, with dense tensors."
        )
