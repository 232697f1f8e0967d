"""Follows writes in place to the other tensors that share the memory.

Paddle's eager mode shares memory between a tensor and its views. Its predictor copies them, and shares only through
`detach()`. A write that both pass on is passed on here. Reading what only one of them would have changed is refused.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from trtx import Op, TensorType, TrtxError
from trtx_paddle._constants import Constants
from trtx_paddle._parts import Part
from trtx_paddle._program import Program, reads, rename, warn_of_state
from trtx_paddle._versions import Names

_RESHAPES = {
    "reshape", "reshape2", "squeeze", "squeeze2", "unsqueeze", "unsqueeze2", "flatten", "flatten2",
    "flatten_contiguous_range",
}  # fmt: skip
# Views since Paddle 2.6. An op that has no converter yet is listed for the package that brings one.
_STRIDED = {
    "slice", "strided_slice", "transpose", "transpose2", "unbind", "diagonal", "as_strided", "tensor_unfold",
    "view_dtype", "as_real", "as_complex", "real", "imag",
}  # fmt: skip
_DETACH = "detach() (share_data)"
_SIZES_ONLY = {"shape", "size", "fill_any_like", "fill_zeros_like", "fill_constant_batch_size_like"}
# Paddle 3's predictor lets these overwrite an operand that it takes to be unused afterwards.
_REUSING = frozenset(
    """
    abs acos acosh addmm affine_channel asin asinh atan atanh bitwise_and bitwise_not bitwise_or bitwise_xor brelu cast
    ceil clip cos cosh cumsum dropout elementwise_add elementwise_floordiv elementwise_mod elementwise_mul
    elementwise_sub elu equal erf exp expm1 floor greater_equal greater_than increment index_put leaky_relu lerp
    less_equal less_than log log10 log1p log2 logical_and logical_not logical_or logical_xor logit masked_fill not_equal
    pd_op.divide pow put_along_axis reciprocal relu round rsqrt scale scatter set_value sigmoid silu sin sinh softmax
    sqrt square tan tanh thresholded_relu tril_triu trunc where
    """.split()  # noqa: SIM905
)


class _Doubt(NamedTuple):
    """Elements on which the predictor and eager mode disagree."""

    part: Part
    cause: str


@dataclass(eq=False)
class _Block:
    """Memory as the predictor has it. In eager mode, the blocks of one family are parts of one tensor."""

    part: Part
    made_by: str
    family: list["_Block"]
    doubts: list[_Doubt] = field(default_factory=list)
    latest: str = ""
    """The result of the last write."""
    reused_by: str = ""
    """An op that the predictor lets overwrite it."""
    last_read: int = -1

    def all_doubts(self) -> list[_Doubt]:
        """Where the model itself writes nothing, its meaning is plain, whatever the predictor does to save memory."""
        if not (self.reused_by and self.latest):
            return self.doubts
        cause = f"{self.reused_by} used memory that it shares through {_DETACH}. Only the predictor overwrites it"
        return [*self.doubts, _Doubt(self.part, cause)]


class Aliases:
    """Takes a program's ops in order: each first through `redirect`, and with its attributes settled to `follow`."""

    def __init__(self, program: Program, constants: Constants) -> None:
        self._program, self._constants, self._now = program, constants, -1
        self._blocks: dict[str, _Block] = {}
        self._reused: dict[str, _Block] = {}
        self._casts: dict[str, str] = {}  # Paddle 2 casts the value of `x[i] = y` even to the type that it has
        self._parents: dict[str, str] = {}  # what each tensor was detached from, or written into
        self._last_reads = {name: index for index, op in enumerate(program.ops) for name in reads(op)}
        self._last_reads |= dict.fromkeys(program.outputs, len(program.ops))
        self._has_detach = any(op.type == "share_data" for op in program.ops)
        # The releases that have strided views also write JSON, or give the result of `x[i] = y` a name of its own.
        self._has_strides = program.is_json or any(not write.is_in_place for write in program.writes.values())

    def redirect(self, op: Op) -> Op:
        """The op, reading each tensor as the writes so far have left it."""
        self._now += 1
        return rename(op, self._latest(reads(op)), {}) if self._program.writes else op

    def follow(self, op: Op) -> None:
        if not self._program.writes:
            return
        given = self._program.ops[self._now]  # with the names that it had, which `_last_reads` goes by
        source = next(iter(given.inputs.get("X") or given.inputs.get("Input") or given.inputs.get("x") or ()), "")
        write = next((self._program.writes[name] for name in op.writes if name in self._program.writes), None)
        is_view = bool(source and op.writes) and (op.type == "share_data" or self._is_view(given))
        unread = reads(given)
        if is_view or (write and op.type == "set_value" and source):  # these pass their operand's doubts on
            unread.remove(source)
        for name in unread if op.type not in _SIZES_ONLY else ():
            self._require_agreement(name, f"{op} reads")
        if op.type == "share_data" and is_view:
            self._bind(op.writes[0], self._block(source))
            self._parents[op.writes[0]] = source
        elif is_view:
            self._view(op, source)
        elif write:
            self._write(op, write.target, write.result, in_place=write.is_in_place)
        elif op.type == "cast" and op.attrs.get("in_dtype") == op.attrs.get("out_dtype"):
            self._casts |= dict.fromkeys(op.writes, source)
        if self._program.is_json and not write and self._has_detach:
            self._reuse(given, given.inputs.get("Input", (source,))[0])

    def finish(self, ops: Sequence[Op], names: Names) -> list[Op]:
        """The ops, with the outputs as the last write left them."""
        for name in self._program.outputs:
            self._require_agreement(name, "the model returns")
        changed = self._latest(self._program.outputs)
        if given := changed.keys() & {*self._program.inputs, *self._program.weights}:
            raise TrtxError(f"{self._program.label} writes into {min(given)!r} and returns it. Return a clone() of it.")
        before = {name: names.like(name) for name in changed}
        copies = [Op("assign", {"X": latest}, {"Out": name}) for name, latest in changed.items()]
        return [*(rename(op, before, before) for op in ops), *copies] if changed else list(ops)

    def refuse_hidden_writes(self, outer: Sequence[str]) -> None:
        """A block passes on only what it writes into an outer tensor itself, and not into a `detach()` of that."""
        for name, latest in self._latest(outer).items():
            if self._program.is_json and latest not in self._program.outputs:
                raise TrtxError(
                    f"{self._program.label} writes into {name!r} through {_DETACH}, inside a loop or a branch. Export "
                    "the model again with a clone() in its place, or write to the tensor itself."
                )

    def _latest(self, names: Sequence[str]) -> dict[str, str]:
        found = {name: self._blocks[name].latest for name in names if name in self._blocks}
        return {name: latest for name, latest in found.items() if latest not in ("", name)}

    def _is_view(self, op: Op) -> bool:
        is_move = op.type == "assign" and "dst_place_type" in op.attrs  # `.cpu()` of what is there already
        return op.type in _RESHAPES or (self._has_strides and (is_move or op.type in _STRIDED))

    def _block(self, name: str) -> _Block:
        if name not in self._blocks:
            self._bind(name, _join(_Block(Part.whole(name, self._shape(name)), "", [])))
        return self._blocks[name]

    def _bind(self, name: str, block: _Block) -> _Block:
        self._blocks[name] = block
        block.last_read = max(block.last_read, self._last_reads.get(name, -1))
        return block

    def _shape(self, name: str) -> tuple[int, ...]:
        return self._program.types[name].shape if name in self._program.types else ()

    def _view(self, op: Op, source: str) -> None:
        base = self._block(source)
        for index, name in enumerate(op.outputs.get("Out") or op.writes):
            part = self._picked(op, base.part, index) or Part.whole(name, self._shape(name), base.part)
            doubts = [doubt for doubt in base.all_doubts() if doubt.part.may_overlap(part)]
            self._bind(name, _join(_Block(part, str(op), base.family, doubts)))

    def _write(self, op: Op, target: str, result: str, *, in_place: bool) -> None:
        block, types = self._block(target), self._program.types
        written = block.part
        if op.type == "set_value":
            written = self._picked(op, block.part) or Part.whole(result, (), block.part)
        block.doubts = [doubt for doubt in block.doubts if not written.covers(doubt.part)]
        if not _alike(types.get(target), types.get(op.reads[0] if op.type == "assign" else result)):
            in_place = False  # the predictor takes new memory for it
        if in_place:
            own = self._bind(result, block)
            own.latest, self._parents[result] = result, target
            if own.part.name in self._program.weights and own.part.name != target and not own.made_by:
                warn_of_state(self._program.label, own.part.name)
        else:
            own = self._bind(result, _join(_Block(block.part, block.made_by, block.family, list(block.doubts))))
        own.family[:] = [other for other in own.family if other is own or other.last_read > self._now]
        for other in own.family:
            if other is not own and other.part.may_overlap(written) and not self._is_written_back(op, other, written):
                shared = _DETACH if other is block else own.made_by or other.made_by
                cause = f"{op} wrote to memory that it shares through {shared}. Only eager mode sees that write"
                other.doubts.append(_Doubt(written, cause))

    def _is_written_back(self, op: Op, view: _Block, written: Part) -> bool:
        """As in `y[0] = row`, where `row` was `y[0]`."""
        values = [self._casts.get(name, name) for name in op.inputs.get("ValueTensor", ())]
        return view.part == written and any(self._blocks.get(name) is view for name in values)

    def _reuse(self, op: Op, source: str) -> None:
        """Paddle 3's predictor saves memory without knowing of the tensors that `detach()` made of an operand."""
        block = self._reused.get(source) or self._blocks.get(source)
        if block is None or not op.writes:
            return
        name: str | None = source
        while name and self._last_reads.get(name, -1) <= self._now:
            name = self._parents.get(name)
        if name:  # still in use
            return
        before, after = (self._program.types.get(name) for name in (source, op.writes[0]))
        if op.type in _RESHAPES or (op.type == "assign" and _is_reusable(before, after)):
            self._reused[op.writes[0]] = block
        elif op.type in _REUSING and _is_reusable(before, after):
            block.reused_by = str(op)

    def _picked(self, op: Op, part: Part, output: int = 0) -> Part | None:
        """What a view shows of its operand, or set_value writes. None if that cannot be told in the operand's axes."""
        attrs: Mapping[str, Any] = op.attrs
        with suppress(IndexError):  # the file does not declare the rank
            if op.type == "assign":
                return part
            if op.type in ("transpose", "transpose2"):
                return part.transposed(attrs["axis"])
            if op.type == "unbind":
                return part.cut({attrs.get("axis", 0): slice(output, output + 1, 1)}, [attrs.get("axis", 0)])
            if op.type in ("slice", "strided_slice", "set_value"):
                dropped = attrs.get("decrease_axis") or attrs.get("decrease_axes") or ()
                return part.cut(dict(self._slices(op, dropped)), dropped)
        return None

    def _slices(self, op: Op, dropped: Sequence[int]) -> Iterator[tuple[int, slice | None]]:
        attrs: Mapping[str, Any] = op.attrs
        for index, axis in enumerate(attrs["axes"]):
            start, end = (self._bound(op, name, index) for name in ("starts", "ends"))
            step = 1 if op.type == "slice" else self._bound(op, "steps" if op.type == "set_value" else "strides", index)
            if start is None or end is None or step is None or step < 1:
                yield axis, None
            else:  # `x[-1]` is written as -1 to 0
                yield axis, slice(start, 2**31 - 1 if axis in dropped and (start, end) == (-1, 0) else end, step)

    def _bound(self, op: Op, attribute: str, index: int) -> int | None:
        attrs: Mapping[str, Any] = op.attrs
        if whole := op.inputs.get(f"{attribute.title()}Tensor"):
            name = whole[0]
        elif items := op.inputs.get(f"{attribute.title()}TensorList"):
            name, index = items[index], 0
        else:
            return int(attrs.get(attribute, ())[index])
        return int(self._constants[name].flat[index]) if name in self._constants else None

    def _require_agreement(self, name: str, reader: str) -> None:
        block = self._blocks.get(name)
        if block and (doubts := block.all_doubts()):
            raise TrtxError(
                f"{self._program.label}: {reader} {name!r} after {doubts[0].cause}, so Paddle's predictor and eager "
                "mode disagree on the result. Export the model again with a clone() in place of the shared tensor, "
                "or write to the tensor that is read."
            )


def _join(block: _Block) -> _Block:
    block.family.append(block)
    return block


def _alike(one: TensorType | None, other: TensorType | None) -> bool:
    """As far as they are declared."""
    if one is None or other is None:
        return True
    sizes = zip(one.shape, other.shape, strict=False)
    return (one.dtype, one.ndim) == (other.dtype, other.ndim) and all(a == b or -1 in (a, b) for a, b in sizes)


def _is_reusable(before: TensorType | None, after: TensorType | None) -> bool:
    """The predictor allows a dynamic size only on the first of several axes."""
    return before is not None and before == after and before.shape != (-1,) and -1 not in before.shape[1:]
