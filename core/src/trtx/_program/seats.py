"""Lets a bounded number of calls in at once, or one piece of work alone."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from trtx._errors import TrtxError

Seat = TypeVar("Seat")
Result = TypeVar("Result")
_GLANCE_SECONDS = 0.1  # an interrupt can keep a thread that leaves from saying so


class Seats(Generic[Seat]):
    """Each call has one of `all` to itself. Whoever waits holds the door, so that no later call gets ahead."""

    def __init__(self, seats: Sequence[Seat]) -> None:
        self.all = list(seats)
        self._taken: dict[Seat | None, int] = {}
        """With the thread that has each."""
        self._door = threading.RLock()  # a signal's handler may come to it on the thread that waits there
        self._changes: SimpleQueue[None] = SimpleQueue()
        self._is_awaited = False

    def use(
        self,
        work: Callable[..., Result],
        *arguments: Any,
        rank: Callable[[Seat], Any] | None = None,
        when_full: Callable[[], object] = lambda: None,
    ) -> Result:
        """`work(seat, *arguments)`, in the first free seat, or in that of the lowest `rank`.

        `when_full` is called whenever none is free, and may see to it that one is added.
        This is no context manager, as an interrupt can keep one of those from ending.
        """
        seat, thread = None, threading.get_ident()
        try:
            with self._door:
                if (seat := self._free(rank, when_full)) is None:
                    seat = self._wait_for(partial(self._free, rank, when_full))
                self._taken[seat] = thread
            return work(seat, *arguments)
        finally:
            self._taken.pop(seat, None)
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
            self._wait_for(lambda: None if self._taken else True)
            yield

    def if_idle(self, work: Callable[[], object]) -> bool:
        """Do it alone, unless that would mean waiting."""
        if self._taken or not self._door.acquire(blocking=False):
            return False
        try:
            if is_idle := not self._taken:
                work()
            return is_idle
        finally:
            self._door.release()

    def refuse_inside(self) -> None:
        if threading.get_ident() in self._taken.values():
            raise TrtxError(
                "This thread is in the middle of a call of the model, and cannot wait for that call to end. "
                "In a signal's handler, raise an exception instead."
            )

    def _free(self, rank: Callable[[Seat], Any] | None, when_full: Callable[[], object]) -> Seat | None:
        for seat in sorted(self.all, key=rank) if rank else self.all:
            if seat not in self._taken:
                return seat
        when_full()
        return None

    def _wait_for(self, look: Callable[[], Result | None]) -> Result:
        try:
            self._is_awaited = True
            while (found := look()) is None:
                with suppress(Empty):
                    self._changes.get(timeout=_GLANCE_SECONDS)
            return found
        finally:
            self._is_awaited = False
