"""CUDA graphs, captured where no other thread can trip over the capture.

While any stream of a context is capturing, CUDA refuses to synchronise that context, from any thread and in any capture
mode. So the streams of a green context are captured. Without one, work is queued launch by launch.

From Hopper on, TensorRT-RTX 1.6 loads two modules for each convolution that it queues on such a stream, and never
unloads them. So a thread that is alone in its process captures engines in the primary context. Beside other threads,
the loss is counted, and no more engines are captured once it has reached its limit.
"""

import threading
from collections.abc import Callable
from typing import Any

import pycuda.driver as pycuda
from cuda.bindings import driver as bindings

from trtx import TrtxError
from trtx.ext import is_rtx
from trtx_cuda.driver import Gpu, Handle, checked
from trtx_cuda.shape_memory import BUDGET
from trtx_cuda.streams import Stream
from trtx_cuda.transfer import HELPER_NAME

_NODE = bindings.CUgraphNodeType
_SELF_CONTAINED = (
    _NODE.CU_GRAPH_NODE_TYPE_KERNEL,
    _NODE.CU_GRAPH_NODE_TYPE_MEMSET,
    _NODE.CU_GRAPH_NODE_TYPE_EMPTY,
    _NODE.CU_GRAPH_NODE_TYPE_CONDITIONAL,
)
# So that other threads, and finalizers on this one, may go on allocating and freeing.
RELAXED = bindings.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
_LOST_PER_NODE = 76 << 10  # as if each were a convolution


class CapturedGraph(Handle):
    """If it is `self_contained`, it copies nothing, such as sizes, from memory that a TensorRT context may rewrite."""

    def __init__(self, executable: Any, stream: Stream, *, self_contained: bool) -> None:
        super().__init__(executable, bindings.cuGraphExecDestroy)
        self.self_contained = self_contained
        self._stream = bindings.CUstream(stream.handle)

    def upload(self) -> bool:
        """Spares the first launch from doing so. False if the GPU has no room for it."""
        return not bindings.cuGraphUpload(self.raw, self._stream)[0]

    def launch(self) -> None:
        checked(bindings.cuGraphLaunch(self.raw, self._stream))


def stream_for_graphs(gpu: Gpu, *, has_engines: bool) -> Stream:
    """One on which they are likely to be captured, since a launch from the other context takes up to 10 µs more."""
    return Stream(gpu, green=not (has_engines and _engines_leak(gpu) and _is_alone()))


def capture(stream: Stream, enqueue: Callable[[Stream], None], *, has_engines: bool) -> CapturedGraph | None:
    """What `enqueue` queues, as a graph for `stream` that has not run yet; or None if that cannot be captured."""
    would_leak = has_engines and _engines_leak(stream.gpu)
    is_green = not _is_alone() or (stream.is_green and not would_leak)
    leaks = would_leak and is_green
    if not stream.gpu.green_context or (leaks and not BUDGET.may_lose_more):
        return None
    if not (recorded := _recorded(stream.within(green=is_green), enqueue)):
        return None
    executable, types = recorded
    if leaks:
        BUDGET.lose(len(types) * _LOST_PER_NODE)
    captured = CapturedGraph(executable, stream, self_contained=all(one in _SELF_CONTAINED for one in types))
    return captured if captured.upload() else None


def _engines_leak(gpu: Gpu) -> bool:
    return is_rtx() and gpu.capability >= (9, 0)


def _is_alone() -> bool:
    """Whether no other thread could synchronise the GPU."""
    return all(one is threading.current_thread() or one.name.startswith(HELPER_NAME) for one in threading.enumerate())


def _recorded(stream: Stream, enqueue: Callable[[Stream], None]) -> tuple[Any, list[Any]] | None:
    """The executable graph, and the types of its nodes."""
    complete = False
    checked(bindings.cuStreamBeginCapture(stream.handle, RELAXED))
    stream.captured = bodies = list[Any]()
    try:
        enqueue(stream)
        complete = True
    except (TrtxError, RuntimeError, pycuda.Error):
        pass  # the caller queues the work directly, where a real fault shows again
    finally:
        stream.captured = None
        failed, graph = bindings.cuStreamEndCapture(stream.handle)
    if failed:
        return None
    failed, executable = bindings.cuGraphInstantiate(graph, 0) if complete else (True, None)
    nodes = [
        node for one in (graph, *bodies) for node in bindings.cuGraphGetNodes(one, bindings.cuGraphGetNodes(one)[2])[1]
    ]
    types = [bindings.cuGraphNodeGetType(node)[1] for node in nodes]
    bindings.cuGraphDestroy(graph)
    return None if failed else (executable, types)
