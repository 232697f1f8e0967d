"""CUDA does not survive a fork. A child is told so, and leaves alone what it shares with its parent."""

import ctypes
import mmap
import os
import threading
import weakref
from typing import Any

from trtx import TrtxError

_holders: weakref.WeakSet[Any] = weakref.WeakSet()
inherited = False
"""Whether this process was forked from one that had opened a GPU."""
lenders: weakref.WeakSet[Any] = weakref.WeakSet()
"""The pools whose `lent` blocks of pinned memory back arrays that users hold."""
_forking = threading.local()
_MAP_FIXED = 0x10


def protect(holder: object) -> None:
    """Never destroy `holder` in a child, where the destructors of CUDA and TensorRT would act on the parent's state."""
    _holders.add(holder)


def refuse_child() -> None:
    if inherited:
        raise TrtxError(
            "This process was forked from one that had opened the GPU, and CUDA cannot be used after a fork. Open the "
            'model in a process that is started with multiprocessing.get_context("spawn"), or fork before any is open.'
        )


def _copy_pinned_pages() -> None:
    """A fork shares pinned memory and does not copy it, so the parent's next call would change the child's arrays."""
    _forking.pages = pages = []
    for lender in list(lenders):
        for block in list(lender.lent):
            start, end = block.address - block.address % mmap.PAGESIZE, block.address + block.nbytes
            pages.append((start, bytes((ctypes.c_char * (end + -end % mmap.PAGESIZE - start)).from_address(start))))


def _drop_copies() -> None:
    _forking.pages = []


def _enter_child() -> None:
    global inherited
    for holder in _holders:
        inherited = True
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder))  # unlike a global, this outlasts the interpreter's exit
    for start, data in _forking.pages:
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
        ctypes.CDLL(None).mmap(ctypes.c_void_p(start), ctypes.c_size_t(len(data)), access, flags, -1, ctypes.c_long())
        ctypes.memmove(start, data, len(data))
    _drop_copies()


os.register_at_fork(before=_copy_pinned_pages, after_in_parent=_drop_copies, after_in_child=_enter_child)
