"""Checks a build on data, and finds a small set of ops to keep in fp32 so that it stays within an error."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trtx import Array, Model, Op, TrtxError
from trtx.ext import Overflow
from trtx_deploy._bare import BarePlan
from trtx_deploy._direct import Direct, not_on_the_host, own_results, quiet_fallbacks, raw_results
from trtx_deploy._error import relative_error
from trtx_deploy._goal import Goal
from trtx_deploy._job import Job
from trtx_deploy._progress import Progress
from trtx_deploy._ranges import Ranges, with_finite_data
from trtx_deploy._words import counted

_BUILDS = 48
"""Each costs seconds on a GPU. When they are spent, the smallest set that passed stands."""
_AS_GOOD = 1.1
"""An error that fp32 does not mend may be this many times larger, so that no op is kept for nothing."""


@dataclass(frozen=True)
class Measured:
    errors: Mapping[str, float]
    failure: str = ""
    """Why the build gives no results of its own."""

    @property
    def error(self) -> float:
        return math.inf if self.failure else max(self.errors.values(), default=0.0)

    def __str__(self) -> str:
        if self.failure:
            return self.failure
        return f"the error is {self.error:.3g}" if self.error < math.inf else "NaNs, infinities or sizes are wrong"


_OVERFLOWED = Measured({}, "a value leaves the range of fp16")


class Search:
    """Making one measures the plain build, and raises if it cannot be compared with the reference.

    Attributes:
        built: The best build, and the very one that was measured, since TensorRT may choose other tactics in the next.
        zeroed: Whether NaN and infinity in the data were taken as 0.
    """

    def __init__(self, job: Job, plain: Model | BarePlan, max_error: float | None, progress: Progress) -> None:
        self._job, self._progress = job, progress
        self.built, self._may_fuse = plain, bool(plain.program.fused)
        self.kept: Sequence[Op] = ()
        self.goal = Goal.of(job, plain.device, max_error, progress)
        self._bounds: dict[str, float] = {}
        self._choices: Sequence[Op] = ()
        self.plain = self._measure(job, plain, whole=True)
        if self.plain is _OVERFLOWED and (finite := with_finite_data(job)) is not job:
            self._job, self.goal = finite, Goal.of(finite, plain.device, max_error, progress)
            self.plain = self._measure(finite, plain, whole=True)
        self.zeroed = self._job is not job
        self.measured = self.widest = self.plain
        self._tried: dict[tuple[Op, ...], Measured] = {(): self.plain}

    def widen(self) -> bool:
        """Whether the bound is reached."""
        if self._is_within(self.plain):
            return True
        if self._job.settings.dtype == np.float32:
            return False
        self._progress(
            f"In the plain build, {self.plain}. Looking for ops to keep in fp32 (give --shape instead of --data to "
            "skip this)"
        )
        ranges = Ranges(self._job)
        self._choices = ranges.choices()
        if self.built.program.fused:
            del self._tried[()]
            if self._passes(()):
                return True
        first = ranges.first_overflow()  # often enough by itself, since fp32 spreads
        if any(map(self._passes, ([first[0]] if first else [], ranges.outside(), self._choices))):
            self._shrink()
            self._fuse()
            return True
        self.widest = self._tried[tuple(self._choices)]
        return False

    def come_close(self) -> None:
        """Where the bound is out of reach, settle for about the errors that are left with every op in fp32."""
        if self.widest.error < math.inf:
            self._bounds = {name: _AS_GOOD * e for name, e in self.widest.errors.items() if e > self.goal.bound}
            self._tried = {(): self.plain}  # their builds are gone
            self.widen()

    def _shrink(self) -> None:
        """Drop ever shorter runs of ops from the best set, for as long as it still passes."""
        length = len(self.kept)
        while length > 1:
            length, start = (min(length, len(self.kept)) + 1) // 2, 0
            while start < len(self.kept) and len(self._tried) < _BUILDS:
                if not self._passes([*self.kept[:start], *self.kept[start + length :]]):
                    start += length

    def _fuse(self) -> None:
        """Measuring fused kernels takes too long for each trial, so only the best is built with them, if they pass."""
        if not isinstance(self.built, Model) or not self._may_fuse:
            return
        job = self._keeping(self.kept)
        with quiet_fallbacks():
            built = job.model(self._progress, cache=False)
        measured = self._measure(job, built, whole=False) if built.program.fused else None
        if measured and self._is_within(measured):
            built, self.built, self.measured = self.built, built, measured
        built.close()

    def _keeping(self, kept: Sequence[Op]) -> Job:
        return self._job.with_options(keep_fp32=[*self._job.settings.keep_fp32, *(op.writes[0] for op in kept)])

    def _passes(self, kept: Sequence[Op]) -> bool:
        """Each set that passes is smaller than the one before, and so becomes the best."""
        if tuple(kept) in self._tried:
            return False
        job = self._keeping(kept).fused_by("none")
        built = None
        try:
            with quiet_fallbacks():
                built = BarePlan(job) if isinstance(self.built, BarePlan) else job.model(cache=False)
            measured = self._measure(job, built, whole=len(kept) == len(self._choices))
        except TrtxError as error:
            measured = Measured({}, f"the build fails ({str(error).rstrip('.')})")
        self._tried[tuple(kept)] = measured
        self._progress(f"Build {len(self._tried)}, with {counted(len(kept), 'op')} kept in fp32: {measured}")
        passed = self._is_within(measured)
        if built and passed:
            built, self.built, self.kept, self.measured = self.built, built, kept, measured
        if built:
            built.close()
        return passed

    def _measure(self, job: Job, built: Model | BarePlan, *, whole: bool) -> Measured:
        """Unless `whole`, it stops at outputs that are beyond the bound, since the logits take another build."""
        logits, data = self.goal.logits, job.fitting_data()

        def errors_of(results: Mapping[str, Array]) -> dict[str, float]:
            ordered, _ = self.goal.in_order(results, job, built, self._progress)
            return {name: relative_error(values, self.goal.right[name]) for name, values in ordered.items()}

        try:
            with not_on_the_host("there is nothing to compare"):
                errors = errors_of(own_results(built, data))
            if not whole and not self._is_within(Measured(errors)):
                return Measured(errors)
            if isinstance(built, Model) and logits:
                before = job.with_graph(job.graph.with_outputs(logits)).fused_like(built.program)
                if is_plain := built is self.built:
                    self._progress("Checking the tensor before the last op, which saturates")
                with quiet_fallbacks(), before.model(cache=is_plain) as model:
                    errors.update(errors_of(raw_results(before, model)))
            elif isinstance(built, BarePlan) and (logits or job.settings.precision == "fp16"):
                # The plan cannot tell of an overflow, so the same layers run once more with checks.
                both = job.with_graph(job.graph.with_outputs([*job.graph.outputs, *logits]))
                checked = Direct(both.with_options(kernels="never"), checked=True)
                errors = {**errors_of(own_results(checked, data)), **errors}
        except Overflow:
            return _OVERFLOWED
        return Measured(errors)

    def _is_within(self, measured: Measured) -> bool:
        within = (error <= self._bounds.get(name, self.goal.bound) for name, error in measured.errors.items())
        return not measured.failure and all(within)
