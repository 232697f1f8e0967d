"""Runs trials in other processes, so that a crash or a hang costs one result."""

import faulthandler
import logging
import multiprocessing
import os
import signal
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from typing import Any

from trtx._cases.runner import blank_result, log, run_trial
from trtx._cases.trial import Trial
from trtx._errors import TrtxError
from trtx._net.tensorrt import tensorrt_version
from trtx._plugins.devices import open_device
from trtx._plugins.registry import installed
from trtx._records.result import Result

TIMEOUT = 600.0
_START_SECONDS = 300
_EXIT_SECONDS = 30
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Workers:
    """Up to `jobs` processes with the installed plugins, spread over the GPUs unless `device` names one.

    Use it in a `with` block. A process is kept between calls of `run`, and replaced when it dies or takes more than
    `timeout` seconds over a trial.
    """

    def __init__(
        self, device: str = "auto", *, jobs: int = 1, seed: int = 0, timeout: float = TIMEOUT, first_gpu: int = 0
    ) -> None:
        self.tensorrt = tensorrt_version()
        self.device = open_device(device)
        index = device.strip().partition(":")[2]
        count = 1 if index else max(1, installed().devices[self.device.name].count())
        self._places = [f"{self.device.name}:{index or (first_gpu + slot) % count}" for slot in range(jobs)]
        self._seed, self._timeout = seed, timeout
        self._workers: dict[int, _Worker] = {}

    def run(self, trials: Iterable[Trial]) -> Iterator[Result]:
        """Yield the results as they come."""
        # NVIDIA's libraries settle on TF32 once in a process, so those trials come last and get fresh ones.
        queue = deque(sorted(trials, key=lambda trial: trial.precision == "tf32"))
        while True:
            for slot in range(len(self._places)):
                if queue and (slot not in self._workers or self._workers[slot].trial is None):
                    self._assign(slot, queue.popleft())
            busy = {slot: worker for slot, worker in self._workers.items() if worker.trial}
            if not busy:
                return
            patience = min(worker.deadline for worker in busy.values()) - time.monotonic()
            wait([worker.pipe for worker in busy.values()], min(max(patience, 0), 1))
            for slot in busy:
                if result := self._collect(slot):
                    yield result

    def close(self) -> None:
        for worker in self._workers.values():
            worker.pipe.close()
        while self._workers:
            self._workers.popitem()[1].stop()

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _assign(self, slot: int, trial: Trial) -> None:
        tf32 = trial.precision == "tf32"
        if slot in self._workers and (self._workers[slot].tf32 != tf32 or not self._workers[slot].process.is_alive()):
            self._workers.pop(slot).stop()
        if slot not in self._workers:
            with _threads_shared(len(self._places)):
                self._workers[slot] = _Worker(self._places[slot], self._seed, tf32=tf32)
        self._workers[slot].begin(trial, self._timeout)

    def _collect(self, slot: int) -> Result | None:
        worker = self._workers[slot]
        trial = worker.trial
        assert trial is not None
        outcome = worker.poll(self._timeout)
        if isinstance(outcome, TrtxError):
            raise outcome
        if isinstance(outcome, str):
            self._workers.pop(slot).stop()
            return blank_result(trial, self.device.name, self._seed, "error", outcome)
        if outcome and outcome.status == "error" and not outcome.bad_input and not self.device.simulated:
            self._workers.pop(slot).stop()  # a fault on a GPU can spoil every later call in the process
        return outcome


class _Worker:
    def __init__(self, device: str, seed: int, *, tf32: bool) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(far_end, device, seed, log.isEnabledFor(logging.DEBUG)))
        self.process.start()
        far_end.close()
        self.tf32 = tf32
        self.trial: Trial | None = None
        self.deadline = time.monotonic() + _START_SECONDS
        self._started = False

    def begin(self, trial: Trial, timeout: float) -> None:
        self.trial = trial
        if self._started:  # else once it has: starting is not the trial's time
            self.deadline = time.monotonic() + timeout
            with suppress(OSError):  # `poll` reports its death
                self.pipe.send(trial)

    def poll(self, timeout: float) -> Result | TrtxError | str | None:
        """The result, an error of the set-up, words for how the process was lost, or None while it works."""
        alive = self.process.is_alive()
        if not self.pipe.poll():
            if not alive:
                return self._crash()
            hung = time.monotonic() > self.deadline
            return f"Timed out: its worker hung, with no result in {timeout:g} s (see --timeout)." if hung else None
        try:
            message: Result | TrtxError | None = self.pipe.recv()
        except (EOFError, OSError):
            return self._crash()
        if message is None and self.trial:
            self._started = True
            self.begin(self.trial, timeout)
        else:
            self.trial = None
        return message

    def stop(self) -> None:
        """An idle process ends by itself when its pipe closes, running its exit handlers."""
        self.pipe.close()
        self.process.join(0 if self.trial else _EXIT_SECONDS)
        self.process.kill()
        self.process.join()

    def _crash(self) -> str:
        self.process.join(_EXIT_SECONDS)
        code = self.process.exitcode or 0
        how = f"signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exit status {code}"
        return f"Its worker crashed with {how}."


def _serve(pipe: "Connection[Any, Any]", device: str, seed: int, debug: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then stops its workers
    if debug:
        faulthandler.enable()
        log.addHandler(logging.StreamHandler())
        log.setLevel(logging.DEBUG)
    with suppress(EOFError, OSError):
        try:
            tensorrt_version()
            open_device(device)
            pipe.send(None)
            while True:
                pipe.send(run_trial(pipe.recv(), device=device, seed=seed))
        except TrtxError as error:
            pipe.send(TrtxError(str(error)))


@contextmanager
def _threads_shared(jobs: int) -> Iterator[None]:
    """BLAS reads these as it loads, and by default each process would take every core."""
    added = [name for name in _THREAD_VARIABLES if jobs > 1 and name not in os.environ]
    os.environ.update(dict.fromkeys(added, str(max(1, (os.cpu_count() or 1) // jobs))))
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]
