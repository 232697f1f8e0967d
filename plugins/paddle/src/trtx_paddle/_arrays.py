"""Tells the `slice` of a tensor array from that of a tensor."""

from typing import Any

from trtx import Op
from trtx_paddle._program import ARRAY
from trtx_paddle._value import INT64, Builder


def on_arrays(op: Op, builder: Builder) -> Op:
    source = next(iter(op.inputs.get("Input", ())), "")
    if op.type != "slice" or builder.types.get(source) != ARRAY:
        return op
    attrs: dict[str, Any] = dict(op.attrs)

    def bound(name: str) -> str:
        given = op.inputs.get(f"{name.title()}Tensor") or op.inputs.get(f"{name.title()}TensorList")
        return given[0] if given else builder.full(attrs[name][0], INT64).name

    if builder.types.get(op.writes[0]) == ARRAY:
        return Op("slice_array", {"X": source, "Start": bound("starts"), "End": bound("ends")}, op.outputs)
    return Op("read_from_array", {"X": source, "I": bound("starts")}, op.outputs)
