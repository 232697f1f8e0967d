"""Lets a bounded number of calls in at once, or one piece of work alone."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from trtx._errors import TrtxError

Seat = TypeVar("Seat")
Result = TypeVar("Result")
_GLANCE_SECONDS = 0.1  # an interrupt can keep a thread that leaves from saying so


class Seats(Generic[Seat]):
    """Each call has one of `all` to itself. Whoever waits holds the door, so that no later call gets ahead.

    `choose` is given the free seats, in their order, and a call's arguments. It picks one, or None to wait.
    """

    def __init__(self, seats: Sequence[Seat], choose: Callable[..., Seat | None] | None = None) -> None:
        self.all, self._choose = list(seats), choose
        self._taken: dict[tuple[int, object], Seat] = {}
        self._door = threading.RLock()  # a signal's handler may come to it on the thread that waits there
        self._changes: SimpleQueue[None] = SimpleQueue()
        self._is_awaited = False

    def use(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """`work(seat, *arguments)`. This is no context manager, as an interrupt can keep one of those from ending."""
        ticket = threading.get_ident(), object()
        try:
            with self._door:
                seat = self._free(arguments) if self._taken or (self._choose and len(self.all) > 1) else self.all[0]
                self._taken[ticket] = seat
            return work(seat, *arguments)
        finally:
            self._taken.pop(ticket, None)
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
        if any(thread == threading.get_ident() for thread, _ in self._taken.copy()):
            raise TrtxError(
                "This thread is in the middle of a call of the model, and cannot wait for that call to end. "
                "In a signal's handler, raise an exception instead."
            )

    def _free(self, arguments: Sequence[Any]) -> Seat:
        def look() -> Seat | None:
            taken = set(self._taken.copy().values())
            free = [seat for seat in self.all if seat not in taken]
            return self._choose(free, *arguments) if self._choose else free[0] if free else None

        return self._wait_for(look) if (seat := look()) is None else seat

    def _wait_for(self, look: Callable[[], Result | None]) -> Result:
        try:
            self._is_awaited = True
            while (found := look()) is None:
                with suppress(Empty):
                    self._changes.get(timeout=_GLANCE_SECONDS)
            return found
        finally:
            self._is_awaited = False
