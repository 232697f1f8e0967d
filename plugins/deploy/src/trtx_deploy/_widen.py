"""Finds a small set of ops to keep in fp32, so that a model's outputs stay within an error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

import trtx
from trtx import Model, Op, TrtxError
from trtx.ext import evaluate
from trtx_deploy._bare import BarePlan
from trtx_deploy._error import check_bound, check_comparable, outside_range, worst_error
from trtx_deploy._job import Job
from trtx_deploy._progress import Progress
from trtx_deploy._words import counted

_BUILDS = 48
"""Each costs seconds on a GPU. When they are spent, the smallest set that passed stands."""


@dataclass(frozen=True)
class Widened:
    built: Model | BarePlan
    """The very build that was measured, since TensorRT may choose other tactics in the next."""
    kept: Sequence[Op]
    error: float
    plain_error: float


def widen(job: Job, max_error: float, make: Callable[[Job], Model | BarePlan], progress: Progress) -> Widened:
    check_bound(max_error)
    search = _Search(job, max_error, make, progress)
    if not search.passes([]):
        candidates, out_of_range = _candidates(job)
        if not (out_of_range and search.passes(out_of_range)) and not search.passes(candidates):
            raise TrtxError(
                f"--max-error {max_error:g} cannot be reached: with every op in fp32, the error is "
                f"{search.errors[tuple(candidates)]:.3g}. Raise it, or look for a wrong op with `trtx verify`."
            )
        search.shrink()
    assert search.best is not None
    return search.best


class _Search:
    def __init__(self, job: Job, max_error: float, make: Callable[[Job], Model | BarePlan], progress: Progress) -> None:
        self._job, self._max_error, self._make, self._progress = job, max_error, make, progress
        self._data = job.fitting_data()
        progress("Running the reference")
        with job.doubting_shapes():
            self._right = trtx.reference(job.graph, self._data, registry=job.registry)
        check_comparable(self._right, self._data)
        self.errors: dict[tuple[Op, ...], float] = {}
        self.best: Widened | None = None

    def passes(self, kept: Sequence[Op]) -> bool:
        """Each set that passes is smaller than the one before, and so becomes the best."""
        if tuple(kept) in self.errors:
            return self.errors[tuple(kept)] <= self._max_error
        names = [*self._job.settings.keep_fp32, *(op.writes[0] for op in kept)]
        built = self._make(self._job.with_options(keep_fp32=names))
        error = self.errors[tuple(kept)] = worst_error(built.run(self._data), self._right)
        self._progress(f"Build {len(self.errors)}, with {counted(len(kept), 'op')} kept in fp32: error {error:.3g}")
        if error > self._max_error:
            built.close()
            return False
        if self.best:
            self.best.built.close()
        self.best = Widened(built, kept, error, self.errors[()])
        return True

    def shrink(self) -> None:
        """Drop ever shorter runs of ops from the best set, for as long as it still passes."""
        assert self.best is not None
        kept = list(self.best.kept)
        length = len(kept)
        while length > 1:
            length, start = (min(length, len(kept)) + 1) // 2, 0
            while start < len(kept) and len(self.errors) < _BUILDS:
                if self.passes(fewer := kept[:start] + kept[start + length :]):
                    kept = fewer
                else:
                    start += length


def _candidates(job: Job) -> tuple[list[Op], list[Op]]:
    """The ops whose precision can be chosen, and those of them that touch values which the narrow type cannot hold."""
    graph, narrow = job.graph.with_outputs(job.graph.outputs), job.settings.dtype
    values = {**graph.weights, **job.fitting_data()}
    constants = set(graph.weights)
    candidates, out_of_range = [], []
    for op in graph.ops:
        values.update(evaluate(job.registry.converters[op.type], op, values.__getitem__))
        if constants.issuperset(op.reads) and op.reads:
            constants.update(op.writes)
            continue
        touched = [name for name in (*op.reads, *op.writes) if name in values and values[name].dtype == np.float32]
        if touched:
            candidates.append(op)
            if any(outside_range(values[name], narrow) for name in touched if name not in constants):
                out_of_range.append(op)
    return candidates, out_of_range
