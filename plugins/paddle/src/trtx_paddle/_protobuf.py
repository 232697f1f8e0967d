"""Reads the classic format, a protobuf ProgramDesc."""

from collections.abc import Iterable, Sequence
from typing import Any

from trtx import Op, TrtxError
from trtx.tooling import check_limit
from trtx_paddle._blocks import BlockNumbers, Blocks
from trtx_paddle._files import Damage
from trtx_paddle._messages import parse
from trtx_paddle._program import (
    ARRAY,
    DTYPES,
    UNSUPPORTED_TYPES,
    Program,
    Variable,
    declared,
    malformed,
    unsupported_type,
)

_DENSE_TENSOR, _TENSOR_ARRAY = 7, 13
_PADDLE_3 = 3_000_000  # as a file records its release. A build from source writes 0
_UNSAVED = {9, 10, 17}  # the feed and fetch lists, and raw pointers: persistable, but not in the weights file
_CONTAINERS = {
    8: "selected rows", 13: "tensor array", 25: "string", 26: "strings", 27: "vocabulary", 29: "string",
    30: "sparse COO tensor", 31: "sparse CSR tensor",
}  # fmt: skip
# An attribute's field, by the number of its type.
_SINGLE = {0: "i", 1: "f", 6: "b", 9: "l", 15: "float64"}
_REPEATED = {3: "ints", 4: "floats", 7: "bools", 11: "longs", 12: "float64s"}
_STRING, _STRINGS, _BLOCK, _BLOCKS, _VAR, _VARS, _SCALAR, _SCALARS = 2, 5, 8, 10, 13, 14, 16, 17
_RENAMED = {"empty": "fill_constant"}  # any values will do
_LIST_ATTRIBUTES = {"axes", "dim", "ksize", "output_size", "repeat_times", "shape"}


def read_protobuf(data: bytes, label: str) -> Program:
    program = Program(label)
    with malformed(label):
        desc = parse("ProgramDesc", data)
        blocks, program.before_paddle_3 = desc.blocks, 0 < desc.version.version < _PADDLE_3
        if not blocks:
            raise Damage("it holds no program" if data else "it is empty")
        check_limit("ops", sum(len(block.ops) for block in blocks), label)
        ops = [[_op(desc) for desc in block.ops] for block in blocks]
        variables = [variable for block in reversed(blocks) for variable in block.vars]
        _check_types(label, variables, [op for listed in ops for op in listed])
        _read_variables(program, variables)
        _read_ops(program, ops[0])
        program.ops = Blocks(program, ops).structured()
    program.require_outputs()
    return program


def _check_types(label: str, variables: Iterable[Any], ops: Sequence[Op]) -> None:
    """An inner variable that is no tensor is left to its ops, which are then reported as unknown."""
    writers = {name: op.type for op in reversed(ops) for name in op.writes}
    for variable in variables:
        name, kind, element = variable.name.decode(), variable.type.type, variable.type.dense.tensor.data_type
        what = "weight" if variable.persistable else "input" if writers.get(name) == "feed" else "tensor"
        if kind in _CONTAINERS and what != "tensor":
            raise unsupported_type(label, f"the {what} {name!r}", _CONTAINERS[kind])
        if element in UNSUPPORTED_TYPES and (variable.persistable or name in writers):
            raise unsupported_type(label, f"the {what} {name!r}", UNSUPPORTED_TYPES[element])


def _read_variables(program: Program, variables: Iterable[Any]) -> None:
    for variable in variables:
        name, tensor = variable.name.decode(), variable.type.dense.tensor
        if variable.type.type == _DENSE_TENSOR and tensor.data_type in DTYPES:
            program.types[name] = declared(DTYPES[tensor.data_type], tensor.dims)
        if variable.type.type == _TENSOR_ARRAY:
            program.types[name] = ARRAY
        if variable.persistable and variable.type.type not in _UNSAVED:
            if name not in program.types:
                raise TrtxError(f"{program.label} has the weight {name!r}, which is not a dense tensor of numbers.")
            program.weights[name] = program.types[name]


def _read_ops(program: Program, ops: Iterable[Op]) -> None:
    feeds: list[tuple[Any, str]] = []
    fetches: list[tuple[Any, str]] = []
    for op in ops:
        if op.type == "feed":
            feeds.append((op.attrs.get("col", len(feeds)), op.outputs["Out"][0]))
        elif op.type == "fetch":
            fetches.append((op.attrs.get("col", len(fetches)), op.inputs["X"][0]))
        else:
            program.ops.append(op)
    for _, name in sorted(feeds):
        if name not in program.types:
            raise TrtxError(f"{program.label} has the input {name!r}, which is not declared as a tensor of numbers.")
        program.inputs[name] = program.types[name]
    program.outputs = [name for _, name in sorted(fetches)]


def _op(desc: Any) -> Op:
    attrs = {attr.name.decode(): _value(attr) for attr in desc.attrs if attr.name != b"op_callstack"}
    type_ = desc.type.decode()
    return Op(_RENAMED.get(type_, type_), _slots(desc.inputs), _slots(desc.outputs), attrs)


def _slots(slots: Iterable[Any]) -> dict[str, list[str]]:
    return {slot.parameter.decode(): [n.decode() for n in slot.arguments if n != b"@EMPTY@"] for slot in slots}


def _value(attr: Any) -> object:
    kind = attr.type
    if kind in _SINGLE:
        return getattr(attr, _SINGLE[kind])
    if kind in _REPEATED:
        return list(getattr(attr, _REPEATED[kind]))
    if kind == _STRING:
        return attr.s.decode(errors="replace")
    if kind == _STRINGS:
        return [text.decode(errors="replace") for text in attr.strings]
    if kind in (_BLOCK, _BLOCKS):
        return BlockNumbers((attr.block_idx,) if kind == _BLOCK else tuple(attr.blocks_idx))
    if kind == _VAR:
        return Variable((attr.var_name.decode(),), itemised=False, is_list=attr.name.decode() in _LIST_ATTRIBUTES)
    if kind == _VARS:
        return Variable(tuple(name.decode() for name in attr.vars_name), itemised=True, is_list=True)
    if kind == _SCALAR:
        return _scalar(attr.scalar)
    if kind == _SCALARS:
        return [_scalar(scalar) for scalar in attr.scalars]
    raise Damage(f"the attribute {attr.name.decode()!r} has the unknown type {kind}")


def _scalar(scalar: Any) -> object:
    if scalar.type not in (1, 2, 3):
        raise TrtxError("The model has a complex number as an attribute, which TensorRT cannot compute with.")
    return (scalar.b, scalar.i, scalar.r)[scalar.type - 1]
