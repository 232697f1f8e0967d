"""A thread that held a lock at a fork does not exist in the child, whose calls would wait for it for ever."""

import os
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

Holder = TypeVar("Holder")
_makers: weakref.WeakKeyDictionary[Any, Callable[[Any], None]] = weakref.WeakKeyDictionary()


def give_locks(holder: Holder, make: Callable[[Holder], None]) -> None:
    """Have `make` give the holder its locks now, and new ones in each forked child."""
    make(holder)
    _makers[holder] = make


def _renew_locks() -> None:
    for holder, make in _makers.items():
        make(holder)


os.register_at_fork(after_in_child=_renew_locks)
