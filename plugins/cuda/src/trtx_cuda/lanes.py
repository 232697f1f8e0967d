"""The lanes of one program: one to begin with, and a further one whenever a call finds them all taken."""

import logging
import math
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import pycuda.driver as pycuda

from trtx import TrtxError
from trtx.tooling import Seats
from trtx_cuda.backlog import raise_earlier
from trtx_cuda.call import Call
from trtx_cuda.lane import Lane
from trtx_cuda.loaded import Loaded
from trtx_cuda.shape_memory import Account

_log = logging.getLogger("trtx.cuda")
_SHARE_OF_FREE_MEMORY = 4  # a further lane may take a quarter, since others need the GPU too
_RETRY_SECONDS = 10
_OUT_OF_MEMORY = re.compile("out.?of.?memory", re.IGNORECASE)


class Lanes:
    """Every method needs the GPU to be current. The model closes them, and is kept alive while a lane is made."""

    def __init__(self, loaded: Loaded, account: Account) -> None:
        self._loaded, self._account = loaded, account
        self.first = Lane(loaded, account)
        self._seats = Seats([self.first])
        self.all = self._seats.all
        self._maker: threading.Thread | None = None
        self._most, self._not_before = math.inf, 0.0
        self._turn = 0

    def run(self, call: Call) -> dict[str, Any]:
        rank = partial(_work_in_front, call.stream.handle) if call.stream and len(self.all) > 1 else None
        results = self._seats.use(self._run, call, rank, self._ask_for_lane)
        return self._run_with_all_memory(call.anew()) if results is None else results

    def settle(self, lanes: Sequence[Lane], *, wait: bool) -> None:
        """Raise for the finished calls whose fault nobody has been told. Other threads may be using the lanes."""
        if backlogs := [lane.backlog for lane in lanes if lane.backlog.calls]:
            for backlog in backlogs if wait else ():
                backlog.wait()
            raise_earlier([verdict for backlog in backlogs for verdict in backlog.take_untold()])

    @contextmanager
    def alone(self) -> Iterator[Lane]:
        """The first lane, while no other is in use or being made."""
        with self._seats.alone():
            self._wait_for_maker()
            yield self.first

    def made(self, count: int) -> list[Lane]:
        """The first so many, or as many as the GPU has room for. The caller must be `alone`."""
        for _ in range(len(self.all), count):
            self._ask_for_lane()
            self._wait_for_maker()
        return self.all[:count]

    def if_idle(self, work: Callable[[], object]) -> bool:
        def once_made() -> None:
            self._wait_for_maker()
            work()

        return not self._is_making and self._seats.if_idle(once_made)

    def wait_for_threads(self) -> None:
        self._wait_for_maker()
        for lane in self.all:
            for one in lane.with_bodies():
                one.stages.wait_for_batches()

    def close(self, *, keep: int = 0) -> None:
        with ExitStack() as closing:
            while len(self.all) > keep:
                closing.callback(self.all.pop().close)

    def _run(self, lane: Lane, call: Call) -> dict[str, Any] | None:
        """None if the call lacked memory, which other lanes hold."""
        if len(self.all) > 1 and self._loaded.has_backlog:
            self._turn += 1  # a call that does not wait has time to look at only one
            self.settle(self.all if call.waits else [self.all[self._turn % len(self.all)]], wait=call.waits)
        try:
            return lane.run(call)
        except (pycuda.MemoryError, TrtxError) as error:
            lacked_memory = isinstance(error, pycuda.MemoryError) or _OUT_OF_MEMORY.search(str(error))
            if lacked_memory and (self._is_making or len(self.all) > 1) and not call.has_spoilt_inputs:
                return None
            raise

    def _run_with_all_memory(self, call: Call) -> dict[str, Any]:
        with self.alone() as lane:
            count = len(self.all)
            self.wait_for_threads()
            self.close(keep=1)
            results = lane.run(call)
            if count > 1:  # only now, as a call that is too large even alone says nothing of the others
                self._most = count // 2
                _log.info("The GPU has no room for %d calls at once, so at most %d will overlap.", count, self._most)
            return results

    @property
    def _is_making(self) -> bool:
        return bool(self._maker and self._maker.is_alive())

    def _wait_for_maker(self) -> None:
        if self._maker and self._maker.is_alive() and self._maker is not threading.current_thread():
            self._maker.join()

    def _ask_for_lane(self) -> None:
        """Contexts take far longer to make than most calls take, so the call goes on waiting for any lane."""
        if not self._is_making and len(self.all) < self._most and time.monotonic() >= self._not_before:
            arguments = [self._account.keep_alive()]
            self._maker = threading.Thread(target=self._make, args=arguments, name="trtx-lane", daemon=False)
            with suppress(RuntimeError):  # the process has too many threads, or is ending
                self._maker.start()

    def _make(self, kept_alive: object) -> None:
        try:
            with self._loaded.gpu, ExitStack() as undo:
                if pycuda.mem_get_info()[0] < _SHARE_OF_FREE_MEMORY * max(lane.nbytes for lane in self.all):
                    raise TrtxError("The GPU has too little free memory.")
                for engine in self._loaded.all_engines:
                    engine.share()
                undo.callback((lane := Lane(self._loaded, self._account)).close)
                lane.make_contexts()
                undo.pop_all()
            self._seats.add(lane)
        except Exception as error:  # no call depends on this lane
            self._not_before = time.monotonic() + _RETRY_SECONDS
            _log.info("For now, at most %d calls overlap: %s", len(self.all), error)


def _work_in_front(stream: int, lane: Lane) -> tuple[bool, int]:
    """A lane is free while the GPU still has its work, behind which another stream's call should not have to wait."""
    return lane.last_stream != stream, len(lane.backlog.calls)
