"""Where the reference's values lie beyond what a narrow precision holds."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import ml_dtypes
import numpy as np

from trtx import Array, Op
from trtx.ext import evaluate, graph_after, is_float
from trtx_deploy._job import Job

_NEARLY = 0.95
"""From this share of the largest number on, rounding can carry a value over it."""


def with_finite_data(job: Job) -> Job:
    """NaN and infinity become 0, since the device takes them for an overflow. The job itself, if it has none."""
    data = job.fitting_data()
    changed = {name: np.where(np.isfinite(one), one, np.zeros_like(one)) for name, one in data.items() if _broken(one)}
    return replace(job, data={**data, **changed}) if changed else job


def _broken(values: Array) -> bool:
    return is_float(values.dtype) and not np.isfinite(values).all()


class Ranges:
    def __init__(self, job: Job) -> None:
        self._job, self._narrow = job, job.settings.dtype
        self._peaks = _peaks(job)
        limits = ml_dtypes.finfo(self._narrow)  # type: ignore[no-untyped-call]
        self._large = {name for name, peak in self._peaks.items() if peak > _NEARLY * float(limits.max)}
        self._small = {name for name, peak in self._peaks.items() if 0 < peak < float(limits.tiny)}
        self._graph = graph_after("kernels", job.graph, job.settings, job.registry)
        self.all_finite = math.inf not in self._peaks.values()

    def choices(self) -> list[Op]:
        """A loaded op for each choice of precision that there is. Ops that a rewrite has merged share one."""
        return self._origins(self._graph.values)

    def too_large(self) -> list[Op]:
        """Those of the choices that touch a value which is too large, or not finite."""
        return self._origins(self._large)

    def outside(self) -> list[Op]:
        """Those, and the ones that touch a tensor which is too small throughout."""
        return self._origins(self._large | self._small)

    def first_overflow(self) -> tuple[Op, str, float] | None:
        """The first op that has such a value in the narrow type, with the tensor and its largest magnitude."""
        graph = graph_after("precision", self._job.graph, self._job.settings, self._job.registry)
        for op in graph.ops:
            stored = [graph.values[name].dtype for name in op.writes if name in graph.values]
            if self._narrow in (*stored, op.notes.dtype or np.float32):
                for name in filter(self._large.__contains__, (*op.reads, *op.writes)):
                    return _origin(op), name, self._peaks[name]
        return None

    def _origins(self, tensors: Iterable[str]) -> list[Op]:
        values = self._graph.values
        floats = {name for name in tensors if name in values and values[name].dtype == np.float32}
        computed = {name for name in floats if values[name].constant is None}
        touching = (op for op in self._graph.ops if not computed.isdisjoint((*op.reads, *op.writes)))
        return list(dict.fromkeys(_origin(op) for op in touching if op.notes.site != "host"))


def _origin(op: Op) -> Op:
    """Keeping any of the loaded ops that an op stands for keeps it. A cast stands for those of its first reader."""
    return op.notes.origins[-1]


def _peaks(job: Job) -> Mapping[str, float]:
    """The largest magnitude in each float tensor but the weights. It is infinite for one that holds NaN."""
    graph, data = job.graph.with_outputs(job.graph.outputs), job.fitting_data()
    values, last_reader = {**graph.weights, **data}, {name: op for op in graph.ops for name in op.reads}
    peaks = _peaks_of(data)
    for op in graph.ops:
        results = evaluate(job.registry.converters[op.type], op, values.__getitem__, job.registry.converters)
        peaks.update(_peaks_of(results))
        values.update(results)
        for name in {name for name in op.reads if last_reader[name] is op}:
            del values[name]
    return peaks


def _peaks_of(tensors: Mapping[str, Array]) -> dict[str, float]:
    peaks = {name: float(np.abs(one).max(initial=0)) for name, one in tensors.items() if is_float(one.dtype)}
    return {name: math.inf if math.isnan(peak) else peak for name, peak in peaks.items()}
