"""Lets a bounded number of calls in at once, or one piece of work alone."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from trtx._errors import TrtxError

Seat = TypeVar("Seat")
Result = TypeVar("Result")
Rank = Callable[[Any], Any] | None
_PATIENCE_SECONDS, _NAP_SECONDS = 0.01, 0.001


class Seats(Generic[Seat]):
    """Each call has one of `all` to itself.

    Waking a thread can cost more than a small call does, so one that is awake may take a free seat ahead of those that
    wait. They queue at the door, and once the first of them has run out of patience, no call gets ahead of it.
    """

    def __init__(self, seats: Sequence[Seat]) -> None:
        self.all = list(seats)
        self._taken: dict[Seat | None, int] = {}
        """With the thread that has each."""
        # A signal's handler may come to either lock on the thread that holds it.
        self._lock, self._door = threading.RLock(), threading.RLock()
        self._changes: SimpleQueue[None] = SimpleQueue()
        self._is_awaited = self._is_reserved = False

    def use(
        self,
        work: Callable[[Seat, Any], Result],
        argument: Any,
        rank: Rank = None,
        when_full: Callable[[], object] = lambda: None,
    ) -> Result:
        """`work(seat, argument)`, in the first free seat, or in that of the lowest `rank`.

        `when_full` is called whenever none is free, and may see to it that one is added.
        This is no context manager, as an interrupt can keep one of those from ending.
        """
        mine: list[Any] = [None]
        try:
            if not self._take(mine, rank, False):
                self._queue(mine, rank, when_full)
            return work(mine[0], argument)
        finally:
            self._taken.pop(mine[0], None)
            if self._is_awaited:
                self._changes.put(None)

    def add(self, seat: Seat) -> None:
        self.all.append(seat)
        self._changes.put(None)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Wait for the calls that are in, and keep others out."""
        self.refuse_inside()
        with self._door:
            try:
                self._is_awaited = True
                while not self._reserve_all():
                    self._await_change()
                yield
            finally:
                self._is_awaited = self._is_reserved = False

    def if_idle(self, work: Callable[[], object]) -> bool:
        """Do it alone, unless that would mean waiting."""
        if self._taken or not self._door.acquire(blocking=False):
            return False
        try:
            if is_idle := self._reserve_all():
                work()
            return is_idle
        finally:
            self._is_reserved = False
            self._door.release()

    def refuse_inside(self) -> None:
        if threading.get_ident() in self._taken.values():
            raise TrtxError(
                "This thread is in the middle of a call of the model, and cannot wait for that call to end. "
                "In a signal's handler, raise an exception instead."
            )

    def _take(self, mine: list[Any], rank: Rank, has_door: bool) -> bool:
        """The seat goes into `mine`, as an interrupt could lose one that is returned."""
        thread = threading.get_ident()
        with self._lock:
            if has_door or not self._is_reserved:
                for seat in sorted(self.all, key=rank) if rank else self.all:
                    if seat not in self._taken:
                        mine[0], self._taken[seat] = seat, thread
                        return True
        return False

    def _queue(self, mine: list[Any], rank: Rank, when_full: Callable[[], object]) -> None:
        deadline, was_overtaken = time.monotonic() + _PATIENCE_SECONDS, False
        with self._door:
            try:
                while not self._changes.empty():
                    self._changes.get()
                while True:
                    self._is_reserved = time.monotonic() > deadline
                    self._is_awaited = self._is_reserved or not was_overtaken
                    if self._take(mine, rank, True):
                        return
                    when_full()
                    if self._is_awaited:
                        self._await_change()
                    else:
                        time.sleep(_NAP_SECONDS)
                    was_overtaken = True
            finally:
                self._is_awaited = self._is_reserved = False

    def _reserve_all(self) -> bool:
        """Whether no call is in."""
        with self._lock:
            self._is_reserved = True
            return not self._taken

    def _await_change(self) -> None:
        """Not for long, as an interrupt can keep a thread that leaves from saying so."""
        with suppress(Empty):
            self._changes.get(timeout=_PATIENCE_SECONDS)
