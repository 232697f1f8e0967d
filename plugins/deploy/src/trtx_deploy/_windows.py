"""Parts of a model, each run on the inputs that the reference gives it, and judged against what rounding explains."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from trtx import Array, Converter, Graph, Op, TensorType, TrtxError
from trtx.ext import BFLOAT16, Program, Random, Range, evaluate, graph_after, plan
from trtx.tooling import DEFAULT_RTOL, Fusing, choose_profile, renamed
from trtx_deploy._direct import quiet_fallbacks, raw_results
from trtx_deploy._error import is_inexact, relative_error
from trtx_deploy._job import Job
from trtx_deploy._progress import Progress
from trtx_deploy._words import counted

_BITS = {"fp32": 20, "tf32": 11, "fp16": 11, "bf16": 8}
"""Significant bits. fp32 has 24, but the reference is fp32 too, and sums in another order than the device."""
_MARGIN = 8
"""How many times the error of the rounded reference a right device may have."""
_OWN_PRECISION = {np.dtype(np.float16): "fp16", BFLOAT16: "bf16"}


@dataclass(frozen=True)
class Deviation:
    error: float
    rounding: float
    """The error of the reference when its values are rounded to the precision."""
    bound: float

    @property
    def wrong(self) -> bool:
        return self.error > self.bound


@dataclass(frozen=True)
class Judged:
    """A part of the model as a job of its own, with each of its outputs' deviation: none, if it cannot be built."""

    job: Job
    deviations: Mapping[str, Deviation]
    fallback_ops: int = 0

    @property
    def wrong(self) -> list[str]:
        return [name for name, deviation in self.deviations.items() if deviation.wrong]


class Windows:
    def __init__(self, job: Job, progress: Progress) -> None:
        self._job, self._progress, self._settings = job, progress, job.settings
        self.graph = job.graph.with_outputs(job.graph.outputs)
        self.values = {**self.graph.weights, **job.fitting_data()}
        self.constants = set(self.graph.weights)
        self.unbuilt: list[str] = []
        """Why some parts could not be judged."""
        self._inferred = graph_after("infer", self.graph, self._settings, job.registry).values
        for op in self.graph.ops:
            self.values.update(
                evaluate(job.registry.converters[op.type], op, self.values.__getitem__, job.registry.converters)
            )
            if self.constants.issuperset(op.reads) and not job.registry.trait(op, Random):
                self.constants.update(op.writes)
        # As inputs, sizes would send their readers to the host, and constants would escape being folded.
        from_sizes = {name for name, value in self._inferred.items() if value.elements is not None}
        self.constants -= (arrays := {name for name, value in self.values.items() if value.dtype == object})
        self._arrays = arrays
        self._recomputed = (from_sizes | self.constants | arrays) - self.graph.weights.keys()
        self._writer = {name: op for op in self.graph.ops for name in op.writes}
        self._judged: dict[object, Judged] = {}

    def fuse_by(self, fusing: Fusing) -> None:
        """How parts are built, before any is judged."""
        self._job = self._job.fused_by(fusing)

    def ends(self, ops: Sequence[Op], *, sizes: bool = False) -> list[str]:
        """The tensors of these ops that the rest of the model needs."""
        own = set(ops)
        needed = {name for op in self.graph.ops if op not in own for name in op.reads}
        needed -= self.constants | self._arrays if sizes else self._recomputed
        needed.update(self.graph.outputs)
        return [name for op in ops for name in op.writes if name in needed]

    def ancestors(self, ops: Iterable[Op], outputs: Iterable[str]) -> list[Op]:
        """Those of the ops that the outputs depend on, and the ops that compute their sizes and constants."""
        own, wanted, found = set(ops), set(outputs), []
        for op in reversed(self.graph.ops):
            if any(name in wanted and (op in own or name in self._recomputed) for name in op.writes):
                found.append(op)
                wanted.update(op.reads)
        return found[::-1]

    def culprits(self, judged: Judged) -> list[Op]:
        """A window's ops, without those that only came along to compute their sizes and constants."""
        ops = judged.job.graph.ops
        sizes = self._recomputed - self._arrays
        return [op for op in ops if sizes.isdisjoint(op.writes)] or [ops[-1]]

    def judge(self, ops: Sequence[Op], outputs: Sequence[str]) -> Judged:
        ops = self.ancestors(ops, outputs)
        key = (tuple(ops), tuple(outputs))
        if key not in self._judged:
            self._judged[key] = self._run(ops, outputs, {}, f"Trying {counted(len(ops), 'op')}")
        return self._judged[key]

    def judge_apart(self, pieces: Sequence[Sequence[Op]], *, sizes: bool = False) -> Judged:
        """Every piece on its true inputs, side by side in a single build."""
        outputs = [name for piece in pieces for name in self.ends(piece, sizes=sizes)]
        piece_of = {op: index for index, piece in enumerate(pieces) for op in piece}
        marker = "@"
        while any(marker in name for name in self.values):
            marker += "@"

        def source(name: str, reader: Op) -> str:
            writer = self._writer.get(name)
            cut = writer in piece_of and name not in self._recomputed and piece_of.get(reader) != piece_of[writer]
            return name + marker if cut else name

        ops = [renamed(op, {name: source(name, op) for name in op.reads}) for op in self.ancestors(piece_of, outputs)]
        stands_for = {name + marker: name for name in self.values}
        return self._run(ops, outputs, stands_for, f"Trying {counted(len(pieces), 'piece')} side by side")

    def inside(self, op: Op) -> Iterator[tuple["Windows", Program]]:
        """Each of an op's regions as a model of its own, on the inputs of its last run. Tensor arrays are left out."""
        converters, seen = self._job.registry.converters, dict[str, Array]()

        def recording(converter: Converter, inner: Op, lookup: Callable[[str], Array]) -> dict[str, Array]:
            results = evaluate(converter, inner, lookup)
            seen.update({name: lookup(name) for name in inner.reads} | results)
            return results

        evaluate(converters[op.type], op, self.values.__getitem__, converters, recording)
        self.values.update(seen | self.values)  # for the report
        for region in op.regions.values():
            tensors = {name for name, value in seen.items() if value.dtype != object}
            ops = [
                one for one in region.graph.ops if tensors.issuperset(one.reads) and not tensors.isdisjoint(one.writes)
            ]
            read, written = ({name for one in ops for name in getattr(one, side)} for side in ("reads", "writes"))
            ends = {*region.results, *(name for one in region.graph.ops if one not in ops for name in one.reads)}
            weights = {name: seen[name] for name in sorted(read - written) if name in self.constants}
            data = {name: seen[name] for name in sorted(read - written) if name not in weights}
            if outputs := sorted(ends & written):
                inputs = {name: TensorType(value.dtype, value.shape) for name, value in data.items()}
                job = self._job.with_graph(Graph(inputs, ops, outputs, weights)).with_options(shapes={})
                job = replace(job, data=data, fallback="warn")
                yield Windows(job, self._progress), plan(job.graph, job.settings, job.registry)

    def deviations(self, job: Job, actual: Mapping[str, Array]) -> dict[str, Deviation]:
        rounded, found = self.rounded_reference(job), {}
        for name in job.graph.outputs:
            right = self.values[name]
            rounding = relative_error(rounded[name], right)
            precisions = (self._settings.precision, _OWN_PRECISION.get(right.dtype, "fp32"))
            least = max(DEFAULT_RTOL[one] for one in precisions) if is_inexact(right) else 0.0
            found[name] = Deviation(relative_error(actual[name], right), rounding, max(least, _MARGIN * rounding))
        return found

    def rounded_reference(self, job: Job) -> dict[str, Array]:
        """Each tensor as a right device might have it: with the precision's digits, but with no overflow."""
        bits = _BITS[self._settings.precision]
        values = {**job.graph.weights, **(job.data or {})}

        def rounding(converter: Converter, op: Op, lookup: Callable[[str], Array]) -> dict[str, Array]:
            results = evaluate(converter, op, lambda name: _rounded(lookup(name), bits))
            return {name: _rounded(value, bits) for name, value in results.items()}

        for op in job.graph.with_outputs(job.graph.outputs).ops:
            results = {name: self.values[name] for name in op.writes if name in self.values}
            if self._recomputed.isdisjoint(op.writes):
                operands = {name: _rounded(values[name], bits) for name in op.reads}
                try:
                    computed = evaluate(
                        job.registry.converters[op.type], op, operands.__getitem__, job.registry.converters, rounding
                    )
                except TrtxError:
                    computed = results  # rounding changed a count of boxes, say, and the shapes no longer agree
                results = {name: _rounded(value, bits) for name, value in computed.items()}
            values.update(results)
        return values

    def _run(self, ops: Sequence[Op], outputs: Sequence[str], stands_for: Mapping[str, str], doing: str) -> Judged:
        job = self._as_job(ops, outputs, stands_for)
        if not ops:
            return Judged(job, {})
        self._progress(doing)
        attempts = [job]
        if any(-1 in type_.shape for type_ in job.graph.inputs.values()):
            # TensorRT refuses a few parts with dynamic sizes that it accepts within the model.
            data = job.fitting_data()
            fixed = replace(job.graph, inputs={name: TensorType(a.dtype, a.shape) for name, a in data.items()})
            attempts.append(job.with_graph(fixed).with_options(shapes={}))
        for attempt in attempts:
            try:
                with quiet_fallbacks(), attempt.model(cache=False) as model:
                    actual = raw_results(attempt, model)
            except TrtxError as error:
                refusal = str(error)
            else:
                return Judged(attempt, self.deviations(attempt, actual), len(model.program.fallbacks))
        self.unbuilt.append(refusal)
        return Judged(job, {})

    def _as_job(self, ops: Sequence[Op], outputs: Sequence[str], stands_for: Mapping[str, str]) -> Job:
        written = {name for op in ops for name in op.writes}
        given = {name: stands_for.get(name, name) for op in ops for name in op.reads if name not in written}
        weights = {name: self.values[name] for name in given if name in self.graph.weights}
        data = {name: self.values[true] for name, true in given.items() if name not in weights}
        shapes = {name: self._range(given[name]) for name in data}
        inputs = {
            name: TensorType(data[name].dtype, [low if low == high else -1 for low, _, high in zip(*one, strict=True)])
            for name, one in shapes.items()
        }
        job = self._job.with_graph(Graph(inputs, ops, outputs, weights))
        return replace(job.with_options(shapes=shapes, min_subgraph_size=1), data=data, fallback="warn")

    def _range(self, name: str) -> Range:
        """As dynamic as it is in the model, because a converter can be wrong for dynamic shapes alone."""
        shape, profiles = self.values[name].shape, self._settings.profiles
        if name not in self._inferred or self._inferred[name].ndim != len(shape):
            return Range(shape, shape, shape)
        ranges = [Range(*self._inferred[name].range(index)) for index in range(len(profiles))]
        sizes = list(zip(shape, *(corner for one in ranges for corner in one), strict=True))
        best = ranges[choose_profile(profiles, self.values)].opt
        return Range(tuple(map(min, sizes)), best, tuple(map(max, sizes)))


def _rounded(values: Array, bits: int) -> Array:
    if values.dtype != np.float32:
        return values
    with np.errstate(all="ignore"):
        fraction, exponent = np.frexp(values)
        return np.asarray(np.ldexp(np.rint(fraction * 2**bits), exponent - bits), np.float32)
