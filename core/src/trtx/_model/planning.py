"""What can be done with a graph and no device: its reference, its passes and its program."""

from collections.abc import Mapping

from trtx._errors import TrtxError
from trtx._ir.graph import Graph, needed_ops
from trtx._ir.reference import evaluate_graph
from trtx._ir.types import Array
from trtx._passes.context import Context
from trtx._passes.lower import lower
from trtx._passes.pipeline import run_passes
from trtx._plugins.registry import Registry, installed
from trtx._program.program import Program
from trtx._program.settings import Settings


def reference(graph: Graph, inputs: Mapping[str, Array], *, registry: Registry | None = None) -> dict[str, Array]:
    """The graph's outputs by the ops' references. Use `graph.with_outputs` for inner tensors."""
    registry = registry or installed()
    registry.require(needed_ops(graph.ops, graph.outputs))
    if missing := [name for name in graph.inputs if name not in inputs]:
        raise TrtxError(f"No data for input {missing[0]!r}. The data holds: {', '.join(inputs) or 'nothing'}.")
    return evaluate_graph(graph, inputs, registry.converters)


def graph_after(
    last: str,
    graph: Graph,
    settings: Settings,
    registry: Registry | None = None,
    *,
    declined: dict[tuple[str, str], str] | None = None,
) -> Graph:
    """The graph after a pass. `declined` is filled with why rewrites did not apply, by their name and the op."""
    registry = registry or installed()
    context = Context(settings, registry, declined={} if declined is None else declined)
    return run_passes(graph, context, registry.rewrites, last)


def plan(graph: Graph, settings: Settings, registry: Registry | None = None, *, checked: bool = True) -> Program:
    """The program that `compile` would build, without its plans. Unless `checked`, its engines have no status word."""
    registry = registry or installed()
    context = Context(settings, registry, checked)
    return lower(run_passes(graph, context, registry.rewrites), context)
