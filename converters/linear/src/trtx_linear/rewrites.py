"""Rewrites around matrix products."""

import numpy as np

from trtx import Array, Op
from trtx.ext import Editor, Weighted, is_float, rewrite

_FLAGS = {"matmul": {"X": "transpose_X", "Y": "transpose_Y"}, "matmul_v2": {"X": "trans_x", "Y": "trans_y"}}


@rewrite(*_FLAGS)
def absorb_transpose(editor: Editor, op: Op) -> str | None:
    """A swap of an operand's last two axes becomes the product's flag."""
    for slot, flag in _FLAGS[op.type].items():
        (name,) = op.inputs[slot]
        transpose = editor.feeder(name, "transpose2", "transpose")
        if not transpose or op.reads.count(name) > 1:
            continue
        if slot == "X" and (editor.filter(op) or _vector(editor, op) is not None):
            return "With its input transposed, the product would have no Filter to fold into or to fuse."
        rank = editor.type(name).ndim
        if [axis % rank for axis in editor.attrs(transpose)["axis"]] == [*range(rank - 2), rank - 1, rank - 2]:
            attrs = {**op.attrs, flag: not editor.attrs(op)[flag]}
            product = editor.call(op.type, {**op.inputs, slot: transpose.inputs["X"]}, **attrs)
            return editor.build([transpose, op], {op.outputs["Out"][0]: product["Out"]})
    return None


@rewrite(*_FLAGS)
def weigh_by_column(editor: Editor, op: Op) -> str | None:
    """A constant vector, such as a detector's bins of distance, becomes a matrix, so that the product has a Filter."""
    if (vector := _vector(editor, op)) is None:
        return None
    product = editor.call(op.type, {**op.inputs, "Y": vector[:, None]}, **op.attrs)["Out"]
    return editor.build([op], {op.outputs["Out"][0]: product.op("squeeze2", axes=[-1])})


def _vector(editor: Editor, op: Op) -> Array | None:
    """The constant vector that the op multiplies matrices of floats by."""
    x, y = (editor.type(op.inputs[slot][0]) for slot in "XY")
    transposes = any(editor.attrs(op)[flag] for flag in _FLAGS[op.type].values())
    return y.value if y.ndim == 1 and x.ndim > 1 and is_float(x.dtype) and not transposes else None


@rewrite(Weighted)
def merge_siblings(editor: Editor, op: Op) -> str | None:
    """Projections of one tensor, such as those to queries, keys and values, become one product and a split."""
    if not (filter := editor.filter(op)):
        return None
    (x,) = op.inputs[filter.source]
    if op is not next((other for other in editor.readers(x) if _projection(editor, other, x) is not None), None):
        return None  # the first decides for all, which keeps planning linear
    siblings = {other: w for other in editor.readers(x) if (w := _projection(editor, other, x)) is not None}
    if len(siblings) < 2:
        return None
    if editor.settings.kernels == "always":
        return "The split would be a kernel, which would cut the engine."
    largest = [np.abs(weights).max(initial=0) for weights in siblings.values()]
    if not max(largest) <= 256 * min(largest):
        return "Its siblings' weights differ so much in size that one choice of precision would not suit them all."
    merged = editor.call("matmul_v2", {"X": x, "Y": np.concatenate([*siblings.values()], 1)})["Out"]
    sections = [part.shape[1] for part in siblings.values()]
    parts = editor.call("split", {"X": merged}, sections=sections, axis=editor.type(x).ndim - 1)
    names = [other.writes[0] for other in siblings]
    return editor.build([*siblings], dict(zip(names, parts.results("Out", len(names)), strict=True)))


def _projection(editor: Editor, op: Op, x: str) -> Array | None:
    """The constant matrix that the op multiplies x by."""
    filter = editor.filter(op)
    if not filter or filter.taps or filter.groups > 1 or filter.axis != -1 or filter.bias is not None:
        return None
    is_float32 = editor.type(x).dtype == np.float32
    return filter.weights[0, :, :, 0].T if is_float32 and op.inputs[filter.source] == (x,) else None
