"""Adds WHILE and IF nodes to the graph that a stream is capturing."""

from collections.abc import Callable, Sequence
from typing import Any

from cuda.bindings import driver as bindings

from trtx_cuda.capture import RELAXED
from trtx_cuda.driver import checked
from trtx_cuda.streams import Stream

_KIND = bindings.CUgraphConditionalNodeType
_SET = bindings.CUstreamUpdateCaptureDependencies_flags.CU_STREAM_SET_CAPTURE_DEPENDENCIES


def new_handle(stream: Stream) -> int:
    """A kernel sets it, and a node of the same graph reads it. It is 0 if the stream is not capturing."""
    if stream.captured is None:
        return 0
    return int(checked(bindings.cuGraphConditionalHandleCreate(_capturing(stream)[0], stream.context, 0, 0)))


def add_loop(stream: Stream, handle: int, body: Callable[[Stream], None]) -> None:
    _add(stream, handle, _KIND.CU_GRAPH_COND_TYPE_WHILE, [body])


def add_branch(stream: Stream, handle: int, sides: Sequence[Callable[[Stream], None]]) -> None:
    _add(stream, handle, _KIND.CU_GRAPH_COND_TYPE_IF, sides)


def _add(stream: Stream, handle: int, kind: Any, bodies: Sequence[Callable[[Stream], None]]) -> None:
    """Outside a capture each body is queued once. That is the first run which TensorRT needs, and gives no result."""
    if stream.captured is None:
        for body in bodies:
            body(stream)
        return
    inner = stream.inner()
    for graph, body in zip(add_node(stream, handle, kind, len(bodies)), bodies, strict=True):
        checked(bindings.cuStreamBeginCaptureToGraph(inner.handle, graph, None, None, 0, RELAXED))
        stream.captured.append(graph)
        inner.captured = stream.captured
        try:
            body(inner)
        finally:
            inner.captured, ended = None, bindings.cuStreamEndCapture(inner.handle)
        checked(ended)


def add_node(stream: Stream, handle: int, kind: Any, count: int) -> list[Any]:
    """The graphs of its bodies, which are still empty."""
    graph, before = _capturing(stream)
    parameters = bindings.CUgraphNodeParams()
    parameters.type = bindings.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
    conditional = parameters.conditional
    conditional.handle, conditional.type, conditional.size = handle, kind, count
    conditional.ctx = stream.context
    node = checked(bindings.cuGraphAddNode(graph, before, None, len(before), parameters))
    checked(bindings.cuStreamUpdateCaptureDependencies(stream.handle, [node], None, 1, _SET))
    return [parameters.conditional.phGraph_out[index] for index in range(count)]


def _capturing(stream: Stream) -> tuple[Any, list[Any]]:
    """The graph, and the nodes that the next one will follow."""
    info = bindings.cuStreamGetCaptureInfo(stream.handle)
    checked(info)
    return info[3], list(info[4])
