"""Rewrites, and the pass that applies them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from trtx._errors import TrtxError
from trtx._ir.graph import Graph, Op
from trtx._ir.reference import blaming
from trtx._passes.context import Context
from trtx._passes.editor import Editor, Kind


@dataclass(frozen=True)
class Rewrite:
    """`apply(editor, op)` is tried on each op of the `types`, and again whenever a neighbour of that op changes."""

    types: tuple[Kind, ...]
    apply: Callable[[Editor, Op], object]
    late: bool = False


def rewrite(*types: Kind, late: bool = False) -> Callable[[Callable[[Editor, Op], object]], Rewrite]:
    """Make a function a rewrite of the ops that are of these types or have these traits.

    If it does not match, it returns without editing, and may return a sentence that says why. A `late` one waits until
    no other matches, because its result would hide their patterns.
    """
    return lambda apply: Rewrite(types, apply, late)


def apply_rewrites(rewrites: Sequence[Rewrite], graph: Graph, context: Context) -> Graph:
    editor, budget = Editor(graph, context), 100 * (len(graph.ops) + 10)
    reasons = _exhaust(editor, [one for one in rewrites if not one.late], budget)
    editor.pending.extend(editor.graph().ops)
    reasons.update(_exhaust(editor, rewrites, budget))
    context.declined.update({(name, str(op)): why for (name, op), why in reasons.items() if op in editor})
    return editor.graph()


def _exhaust(editor: Editor, rewrites: Sequence[Rewrite], budget: int) -> dict[tuple[str, Op], str]:
    """Rewrite until nothing matches. Returns why each rewrite last declined each op."""
    by_type: dict[str, list[Rewrite]] = {}
    reasons = {}
    while editor.pending:
        op = editor.pending.popleft()
        if op.type not in by_type:
            by_type[op.type] = [one for one in rewrites if one.types and editor.is_a(op, *one.types)]
        for one in by_type[op.type]:
            if op in editor:
                with blaming(op):
                    outcome = one.apply(editor, op)
                if isinstance(outcome, str):
                    reasons[getattr(one.apply, "__name__", repr(one.apply)), op] = outcome
                budget -= op not in editor
                if budget < 0:
                    raise TrtxError(f"Rewrites of {op.type} undo each other without end; one is {one.apply!r}.")
    return reasons
