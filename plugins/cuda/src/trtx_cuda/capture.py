"""CUDA graphs."""

from collections.abc import Callable
from typing import Any

from cuda.bindings import driver as bindings

from trtx import TrtxError
from trtx_cuda.driver import Stream, checked

_NODE = bindings.CUgraphNodeType
_SELF_CONTAINED = (_NODE.CU_GRAPH_NODE_TYPE_KERNEL, _NODE.CU_GRAPH_NODE_TYPE_MEMSET, _NODE.CU_GRAPH_NODE_TYPE_EMPTY)


class CapturedGraph:
    """If it is `self_contained`, it copies nothing, such as sizes, from memory that a TensorRT context may rewrite."""

    def __init__(self, executable: Any, stream: Stream, *, self_contained: bool) -> None:
        self.self_contained = self_contained
        self._executable, self._stream = executable, bindings.CUstream(stream.handle)

    def upload(self) -> bool:
        """Spares the first launch from doing so. False if the GPU has no room for it."""
        return not bindings.cuGraphUpload(self._executable, self._stream)[0]

    def launch(self) -> None:
        checked(bindings.cuGraphLaunch(self._executable, self._stream))

    def __del__(self, destroy: Any = bindings.cuGraphExecDestroy) -> None:  # bound early, for the interpreter's exit
        destroy(self._executable)


def capture(stream: Stream, enqueue: Callable[[], None]) -> CapturedGraph | None:
    """What `enqueue` queues, as a graph that has not run yet; or None if that cannot be captured."""
    # Relaxed, so that other threads, and finalizers on this one, may go on allocating and freeing.
    checked(bindings.cuStreamBeginCapture(stream.handle, bindings.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
    complete = False
    try:
        enqueue()
        complete = True
    except (TrtxError, RuntimeError):
        pass  # the caller queues the work directly, where a real fault shows again
    finally:
        failed, graph = bindings.cuStreamEndCapture(stream.handle)
    if failed:
        return None
    failed, executable = bindings.cuGraphInstantiate(graph, 0) if complete else (True, None)
    nodes = bindings.cuGraphGetNodes(graph, bindings.cuGraphGetNodes(graph)[2])[1]
    self_contained = all(bindings.cuGraphNodeGetType(node)[1] in _SELF_CONTAINED for node in nodes)
    bindings.cuGraphDestroy(graph)
    captured = None if failed else CapturedGraph(executable, stream, self_contained=self_contained)
    return captured if captured and captured.upload() else None
