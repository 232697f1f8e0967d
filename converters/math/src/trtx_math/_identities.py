"""Rewrites that remove arithmetic with no effect."""

from trtx import Op
from trtx.ext import Editor, rewrite

_NEUTRAL = {"elementwise_add": 0, "elementwise_sub": 0, "elementwise_mul": 1, "elementwise_div": 1}
_COMMUTATIVE = ("elementwise_add", "elementwise_mul")


def _bypass(editor: Editor, op: Op, source: str) -> bool:
    """Unless the op broadcasts or promotes its input."""
    (output,) = op.writes
    result, given = editor.value(output), editor.value(source)
    return (result.dtype, result.shape) == (given.dtype, given.shape) and editor.bypass(op, output, source)


@rewrite("scale")
def bypass_identity_scale(editor: Editor, op: Op) -> None:
    attrs = editor.attrs(op)
    if len(op.reads) == 1 and attrs["scale"] == 1 and attrs["bias"] == 0:
        _bypass(editor, op, op.reads[0])


@rewrite(*_NEUTRAL)
def bypass_neutral_operand(editor: Editor, op: Op) -> None:
    (x,), (y,) = op.inputs["X"], op.inputs["Y"]
    for source, operand in [(x, y), (y, x)] if op.type in _COMMUTATIVE else [(x, y)]:
        value = editor.constant(operand)
        if value is not None and (value == _NEUTRAL[op.type]).all() and _bypass(editor, op, source):
            return


REWRITES = [bypass_identity_scale, bypass_neutral_operand]
