"""The memory that TensorRT-RTX loses when an engine is captured in the green context, and the limit on it.

On Hopper, version 1.6 loads two modules for each convolution that it queues on a green stream, and unloads neither.
They come with a query about clusters, which older GPUs do not have.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from cuda.bindings import driver as bindings

from trtx.ext import is_rtx
from trtx_cuda.driver import Gpu
from trtx_cuda.shape_memory import BUDGET
from trtx_cuda.streams import Stream
from trtx_cuda.transfer import HELPER_NAME

_log = logging.getLogger("trtx.cuda")
_LOST_PER_NODE = 76 << 10  # as if each were a convolution


def _is_at_stake(gpu: Gpu) -> bool:
    return is_rtx() and gpu.capability >= (9, 0)


def _is_alone() -> bool:
    """Whether no other Python thread could synchronise the GPU, so that the primary context may be captured."""
    return all(one is threading.current_thread() or one.name.startswith(HELPER_NAME) for one in threading.enumerate())


def is_avoidable(gpu: Gpu) -> bool:
    """Whether engines are to be captured in the primary context."""
    return _is_at_stake(gpu) and _is_alone()


def may_capture_engines() -> bool:
    return BUDGET.may_lose_more or _is_alone()


def may_capture_ahead() -> bool:
    """Half of what may be lost is kept for the shapes that calls really have."""
    return BUDGET.has_lost_little or _is_alone()


@contextmanager
def counted(stream: Stream) -> Iterator[None]:
    """Around the queueing of an engine."""
    if stream.captured is None or not stream.is_green or not _is_at_stake(stream.gpu):
        yield
        return
    before, had_room = _count_nodes(stream), BUDGET.may_lose_more
    try:
        yield
    finally:
        BUDGET.lose(max(_count_nodes(stream) - before, 1) * _LOST_PER_NODE)
        if had_room and not BUDGET.may_lose_more:
            _log.info("Engines get no more CUDA graphs, since capturing has lost a quarter of TRTX_SHAPE_MEMORY.")


def _count_nodes(stream: Stream) -> int:
    """Of the graph so far, or 0 once the capture has failed."""
    graph = bindings.cuStreamGetCaptureInfo(stream.handle)[3]
    return int(bindings.cuGraphGetNodes(graph)[2] or 0) if graph is not None else 0
