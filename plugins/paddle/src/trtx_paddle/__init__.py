"""Reads Paddle's inference models, protobuf and JSON, without Paddle."""

from pathlib import Path

from trtx import Graph, TrtxError, hookimpl
from trtx.ext import DeclaredShapes, Outline, Registry
from trtx_paddle import _hooks
from trtx_paddle._files import find_graph
from trtx_paddle._load import load, outline, weight_types

__all__ = ["load", "weight_types"]


@hookimpl
def trtx_hookspecs() -> list[object]:
    return [_hooks]


@hookimpl(trylast=True)  # it explains files that it cannot read, which another plugin may be able to
def trtx_load(path: Path, registry: Registry) -> Graph | None:
    graph_file = find_graph(path)
    return load(graph_file, registry=registry) if graph_file else None


@hookimpl(trylast=True)
def trtx_outline(path: Path, registry: Registry) -> Outline | None:
    try:
        graph_file = find_graph(path)
    except TrtxError:
        return None  # another plugin has loaded it, or `trtx_load` has given this error
    return outline(graph_file, registry) if graph_file else None


@hookimpl
def trtx_declared_shapes(graph: Graph) -> DeclaredShapes | None:
    from trtx_paddle._declared import read_declared  # only a model with no shapes given waits for PyYAML's import

    return read_declared(graph.file.parent, graph.inputs) if graph.file else None
