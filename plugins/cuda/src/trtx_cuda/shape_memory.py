"""One budget, for the whole process, of the host memory that TensorRT-RTX keeps for every shape that it has met."""

import ctypes
import os
import platform
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import psutil

from trtx.tooling import parse_bytes
from trtx_cuda.host_memory import allowed_bytes

_DEFAULT_SHARE, _LARGEST_SHARE = 5, 2  # a fifth, and half, of what the process may use
_LOST_SHARE = 4  # a quarter of the budget may be lost on top of it
_FEWEST_SHAPES = 16  # so that models do not forget at every call, as when another thread took the memory


class Budget:
    def __init__(self) -> None:
        self._accounts: weakref.WeakSet[Account] = weakref.WeakSet()
        self._limit = self._ceiling = self._lost = 0
        self._lock = threading.RLock()
        self.exceeded = False

    def open(self, forget: Callable[[], bool]) -> "Account":
        """`forget` is a model's method. It forgets shapes and clears the account, or says False if it is busy."""
        allowed = allowed_bytes()
        wanted = parse_bytes(os.environ.get("TRTX_SHAPE_MEMORY") or allowed // _DEFAULT_SHARE, "TRTX_SHAPE_MEMORY")
        with self._lock:
            self._ceiling = allowed // _LARGEST_SHARE
            self._limit = min(wanted, self._ceiling)
            self._accounts.add(account := Account(self, forget))
        return account

    @property
    def may_lose_more(self) -> bool:
        return self._lost <= self._limit // _LOST_SHARE

    @property
    def has_lost_little(self) -> bool:
        return 2 * self._lost <= self._limit // _LOST_SHARE

    def lose(self, nbytes: int) -> None:
        """Count memory that forgetting does not give back. It takes no lock, as `forget` may wait for this thread."""
        self._lost += nbytes

    def review(self) -> None:
        with self._lock:
            total = sum(account.nbytes for account in self._accounts)
            grown = sum(account.grown for account in self._accounts)
            # A model that forgot its only shape would meet it again at once.
            spare = sum(max(account.shapes - 1, 0) for account in self._accounts)
            self.exceeded = (total > self._limit and spare >= _FEWEST_SHAPES) or (grown > self._ceiling and spare > 0)

    def settle(self) -> None:
        """Have the models that hold the most forget their shapes, until the rest fit."""
        with self._lock:
            self.review()  # a model may have been closed since
            for account in sorted(self._accounts, key=lambda account: -account.nbytes):
                if self.exceeded and account.shapes > 1 and (forget := account.forget()):
                    if not forget():
                        return  # it is the next to go, when this or any other model is called again
                    self.review()


class Account:
    """One model's share. Growth can hide in memory that was freed earlier, so shapes count at what they once took."""

    def __init__(self, budget: Budget, forget: Callable[[], bool]) -> None:
        self._budget = budget
        self.forget = weakref.WeakMethod(forget)
        self.shapes = self.grown = 0
        self._bytes_per_shape = self._watchers = self._last_rss = 0
        self._lock = threading.Lock()

    def keep_alive(self) -> object:
        """The model lives as long as the result does. A thread that the model's finalizer waits for must hold it."""
        return self.forget()

    @property
    def nbytes(self) -> int:
        return max(self.grown, self.shapes * self._bytes_per_shape)

    @contextmanager
    def new_shape(self, *, counted: bool = False) -> Iterator[None]:
        """Around a stage's first run at a shape. An earlier stage, or another lane, may have `counted` it."""
        with self.growing():
            yield
        self.shapes += not counted
        self._budget.review()

    @contextmanager
    def growing(self) -> Iterator[None]:
        """Around other work for a shape. What grows while several lanes are at it counts once.

        It leaves the budget's lock alone, so a thread that `forget` waits for may use it.
        """
        self._watch(1)
        try:
            yield
        finally:
            self._watch(-1)

    def _watch(self, change: int) -> None:
        with self._lock:
            rss = psutil.Process().memory_info().rss
            self.grown += rss - self._last_rss if self._watchers else 0
            self._watchers, self._last_rss = self._watchers + change, rss

    def clear(self) -> None:
        """After the engines have forgotten their shapes, or have been closed."""
        if self.shapes:
            self._bytes_per_shape = self.nbytes // self.shapes
            self.shapes = self.grown = 0
            if platform.libc_ver()[0] == "glibc":  # it keeps freed pages, and reuses them so badly that it grows
                ctypes.CDLL(None).malloc_trim(0)


BUDGET = Budget()
