"""CUDA graphs, captured where no other thread can trip over the capture.

While any stream of a context is capturing, CUDA refuses to synchronise that context, from any thread and in any capture
mode. So beside other threads, only the streams of a green context are captured. Without one, work is queued launch by
launch. Engines can lose memory there, so a thread that is alone captures them in the primary context.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import pycuda.driver as pycuda
from cuda.bindings import driver as bindings

from trtx import TrtxError
from trtx_cuda import green_loss
from trtx_cuda.driver import Gpu, Handle, checked
from trtx_cuda.engine import Engine
from trtx_cuda.streams import Stream

_NODE = bindings.CUgraphNodeType
_SELF_CONTAINED = (
    _NODE.CU_GRAPH_NODE_TYPE_KERNEL,
    _NODE.CU_GRAPH_NODE_TYPE_MEMSET,
    _NODE.CU_GRAPH_NODE_TYPE_EMPTY,
    _NODE.CU_GRAPH_NODE_TYPE_CONDITIONAL,
)
# So that other threads, and finalizers on this one, may go on allocating and freeing.
RELAXED = bindings.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED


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
    return Stream(gpu, green=not (has_engines and green_loss.is_avoidable(gpu)))


def capture(
    runs_on: Stream, enqueue: Callable[[Stream], None], engines: Sequence[Engine] = (), *, insists: bool = True
) -> CapturedGraph | None:
    """What `enqueue` queues, as a graph that has not run yet; or None if that cannot be captured.

    Its `engines` come in the program's order, in which all lanes take their locks. Unless it `insists`, this raises
    `BusyError` rather than wait while another thread's engine compiles kernels.
    """
    if not runs_on.gpu.green_context:
        return None
    in_primary = (engines or not runs_on.is_green) and green_loss.is_avoidable(runs_on.gpu)
    work = partial(_capture, runs_on.within(green=not in_primary), runs_on, enqueue)
    with ExitStack() as locks:
        for engine in engines:
            locks.enter_context(engine.lock)
        captured = runs_on.gpu.engine_gate.capture(work, insists=insists) if engines else work()
    return captured if captured and captured.upload() else None


def _capture(stream: Stream, runs_on: Stream, enqueue: Callable[[Stream], None]) -> CapturedGraph | None:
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
    self_contained = all(bindings.cuGraphNodeGetType(node)[1] in _SELF_CONTAINED for node in nodes)
    bindings.cuGraphDestroy(graph)
    return None if failed else CapturedGraph(executable, runs_on, self_contained=self_contained)
