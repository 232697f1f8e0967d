"""Says so when the host runs out of memory."""

import re
import resource
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from trtx._errors import TrtxError

if TYPE_CHECKING:
    from trtx._ir.types import Array

# How TensorRT words a failed allocation on the host, from C++, for a plan's buffer, and for a constant.
_FROM_TENSORRT = re.compile(r"std::bad_alloc|HostBuffer::allocate.*OutOfMemory|myelin_tensor\.h:\d+: CHECK\(p\) failed")


class OutOfHostMemory(TrtxError):
    """An allocation failed on the host, as opposed to the GPU."""


@contextmanager
def needing_memory(doing: str, weights: Iterable["Array"] = ()) -> Iterator[None]:
    """Raise `OutOfHostMemory` for any error of the block that a lack of memory caused."""
    try:
        yield
    except Exception as error:
        raise_if_out_of_memory(error, doing, weights)
        raise


def raise_if_out_of_memory(error: Exception, doing: str, weights: Iterable["Array"] = ()) -> None:
    if isinstance(error, OutOfHostMemory) or not _lacked_memory(error):
        return
    size = sum(array.nbytes for array in weights)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    weighing = f" with {megabytes(size)} of weights" if size else ""
    failure = f" The failure was: {error}" if str(error) else ""
    raise OutOfHostMemory(
        f"The host ran out of memory while {doing}{weighing}. The process has held up to {megabytes(peak)}. Free some "
        "memory or raise the process's limit: a model takes a few times the size of its weights, and building it "
        f"takes the most.{failure}"
    ) from error


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"


def _lacked_memory(error: BaseException | None) -> bool:
    return error is not None and (
        isinstance(error, MemoryError) or bool(_FROM_TENSORRT.search(str(error))) or _lacked_memory(error.__cause__)
    )
