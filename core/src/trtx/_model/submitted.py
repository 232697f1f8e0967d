"""Calls that run on a model's own threads, while the caller goes on."""

import threading
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from trtx._errors import TrtxError

Outputs = dict[str, Any]


class Submitted(Future[Outputs]):
    """A `concurrent.futures.Future` that a coroutine can also await."""

    def __await__(self) -> Generator[Any, None, Outputs]:
        import asyncio  # slow to import, and whoever awaits has done so

        return asyncio.wrap_future(self).__await__()


class Workers:
    """Threads that start only when calls come, and end with their model."""

    def __init__(self, count: int) -> None:
        self._threads = threads = set[int]()
        self._pool = ThreadPoolExecutor(count, "trtx-call", lambda: threads.add(threading.get_ident()))

    def submit(self, call: Callable[[], Outputs]) -> Submitted:
        future = Submitted()
        try:
            self._pool.submit(_answer, future, call)
        except RuntimeError as error:
            future.cancel()
            raise TrtxError(f"The model is closed, or no thread can start for the call: {error}.") from error
        return future

    def finish(self) -> None:
        """Take no more calls, and wait for the others. A future's callback cannot wait, as it holds up their thread."""
        self._pool.shutdown(wait=threading.get_ident() not in self._threads)


def _answer(future: Submitted, call: Callable[[], Outputs]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            outputs = call()
        except BaseException as error:
            future.set_exception(error)
            del future  # the error's traceback holds this frame
        else:
            future.set_result(outputs)
