"""Interleaved timing, and the check that comes before it."""

import time
from collections.abc import Callable, Iterable, Mapping

import numpy as np

from trtx import Array

Timer = Callable[[int], list[float]]
ROUNDS = 8
LIMIT = 3e-2
WRONG = 1e-1
"""A side whose error lies between the limit and this is timed, and marked in the report."""
_GLANCE_SECONDS = 0.2


def wall(call: Callable[[], object]) -> Timer:
    def timer(repeats: int) -> list[float]:
        seconds = []
        for _ in range(repeats):
            start = time.perf_counter()
            call()
            seconds.append(time.perf_counter() - start)
        return seconds

    return timer


def sampled(timers: Mapping[str, Timer], repeats: int, rounds: int = ROUNDS) -> dict[str, list[float]]:
    """Each side in turn, round after round. The first round only warms up."""
    samples: dict[str, list[float]] = {name: [] for name in timers}
    for round_ in range(rounds + 1):
        for name, timer in timers.items():
            samples[name] += timer(repeats)[: repeats if round_ else 0]
    return samples


def interleaved(timers: Mapping[str, Timer], repeats: int, rounds: int = ROUNDS) -> dict[str, dict[str, float]]:
    return {name: spread(seconds) for name, seconds in sampled(timers, repeats, rounds).items()}


def fastest(timers: Mapping[str, Timer]) -> str:
    """All get a short trial, and the best three a longer one."""
    for kept, repeats, rounds in ((3, 4, 2), (1, 8, 4)):
        samples = sampled(timers, repeats, rounds)
        timers = {name: timers[name] for _, name in sorted((np.median(samples[name]), name) for name in samples)[:kept]}
    return next(iter(timers))


def spread(seconds: list[float]) -> dict[str, float]:
    """In microseconds."""
    low, median, high = np.percentile(seconds, [10, 50, 90]) * 1e6
    return {"median": round(median, 1), "p10": round(low, 1), "p90": round(high, 1)}


def settle(run_every_size: Callable[[], object], seconds: float) -> bool:
    """Run until that no longer sets TensorRT compiling in the background. False if the time ran out first."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        run_every_size()
        if not _is_busy():
            return True
        while time.monotonic() < deadline and _is_busy():
            pass
    return False


def _is_busy() -> bool:
    """Whether other threads of this process work while this one sleeps."""
    before = time.process_time()
    time.sleep(_GLANCE_SECONDS)
    return time.process_time() - before > _GLANCE_SECONDS / 5


def worst_error(outputs: Iterable[Array], references: Iterable[Array]) -> float:
    """The relative L2 error or, for labels, the share that differ. A NaN counts as an error of 1."""
    errors = []
    for got, right in zip(outputs, references, strict=True):
        got, exact = got.reshape(right.shape), right.dtype.kind != "f"
        errors.append(np.mean(got != right) if exact else np.linalg.norm(got - right) / np.linalg.norm(right))
    return float(np.nan_to_num(errors, nan=1, posinf=1).max())


def checked_error(side: str, outputs: Iterable[Array], references: Iterable[Array], limit: float = WRONG) -> float:
    if (error := worst_error(outputs, references)) > limit:
        raise AssertionError(f"{side} is wrong: its error is {error:.3g}")
    return error
