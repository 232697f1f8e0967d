"""Removes ops that do nothing, and merges runs of reshapes and of transposes."""

from trtx import Op
from trtx.ext import Editor, rewrite
from trtx_shape._copy import kept_share

_RESHAPES = ("reshape", "reshape2")
_SQUEEZES = ("squeeze", "squeeze2")
_REGROUPS = (*_RESHAPES, *_SQUEEZES, "unsqueeze", "unsqueeze2", "flatten", "flatten2", "flatten_contiguous_range")
_TRANSPOSES = ("transpose", "transpose2")


def _ends(op: Op) -> tuple[str, str]:
    return op.inputs["X"][0], op.outputs["Out"][0]


def _swap(editor: Editor, op: Op, type_: str, source: str, **attrs: object) -> None:
    editor.build([op], {op.outputs["Out"][0]: editor[source].op(type_, **attrs)})


@rewrite("assign", "share_data", "cast")
def bypass_copy(editor: Editor, op: Op) -> None:
    source, result = _ends(op)
    if editor.type(source).dtype == editor.type(result).dtype:
        editor.bypass(op, result, source)


@rewrite("dropout")
def simplify_dropout(editor: Editor, op: Op) -> None:
    """As a `scale`, it can be folded into its neighbours."""
    (source, result), attrs = _ends(op), editor.attrs(op)
    share = kept_share(attrs["dropout_prob"], attrs["dropout_implementation"])
    if share == 1:
        editor.bypass(op, result, source)
    else:
        _swap(editor, op, "scale", source, scale=share)


@rewrite("unbind")
def count_unbind(editor: Editor, op: Op) -> None:
    """`unstack` is told the number of results, which TensorRT may not be able to infer from the sizes."""
    parts = op.outputs["Out"]
    unstack = editor.call("unstack", op.inputs, **op.attrs, num=len(parts))
    editor.build([op], dict(zip(parts, unstack.results("Y", len(parts)), strict=True)))


@rewrite(*_REGROUPS)
def merge_reshapes(editor: Editor, op: Op) -> None:
    source, result = _ends(op)
    shape = editor.type(result).shape
    if editor.value(result).shape == editor.value(source).shape:
        editor.bypass(op, result, source)
    elif before := editor.producer(source, *_REGROUPS):
        if op.type in _RESHAPES and len(op.reads) == 1 and 0 not in (wanted := editor.attrs(op)["shape"]):
            _swap(editor, op, "reshape2", _ends(before)[0], shape=wanted)
        elif min(shape, default=1) > 0:
            _swap(editor, op, "reshape2", _ends(before)[0], shape=list(shape))


@rewrite(*_TRANSPOSES)
def merge_transposes(editor: Editor, op: Op) -> None:
    source, result = _ends(op)
    order = _order(editor, op)
    if order == sorted(order):
        editor.bypass(op, result, source)
    elif before := editor.producer(source, *_TRANSPOSES):
        first = _order(editor, before)
        _swap(editor, op, op.type, _ends(before)[0], axis=[first[axis] for axis in order])


def _order(editor: Editor, op: Op) -> list[int]:
    axes = editor.attrs(op)["axis"]
    return [axis % len(axes) for axis in axes]


REWRITES = [bypass_copy, simplify_dropout, count_unbind, merge_reshapes, merge_transposes]
