"""Decides which ops stay in fp32 when the rest run in fp16 or bf16, and casts between them."""

import math
from contextlib import suppress
from dataclasses import replace

from trtx._errors import TrtxError
from trtx._ir.graph import CAST, CONTROL, Graph, Notes, Op, noted, only_measures, renamed, unused_name
from trtx._ir.traits import Expects
from trtx._ir.types import FLOAT16, FLOAT32, DType
from trtx._passes.context import Context
from trtx._passes.magnitudes import HALF_MAX, Magnitudes
from trtx._passes.trial import Trial

_LIKELY = 512.0
"""How large an input, or a heavy op's result, is taken to be. Its square leaves fp16, but a sum of 100 does not."""
_ORDINARY = 4.0
"""How large the input of a heavy op is sure to be at times."""


def choose_precision(graph: Graph, context: Context) -> Graph:
    """Give each op the float type that it computes in, and cast the tensors that pass from one type to another."""
    if context.settings.dtype == FLOAT32 or any(_is_kept(op, context) for op in context.holders):
        return graph
    widths = _Widths(graph, context)
    values, casts, ops = dict(graph.values), dict[tuple[str, DType], str](), []
    for op in graph.ops:
        dtype, in_layers = widths.decide(op), op.notes.site == "layers"
        changed = {}
        for name in filter(widths.is_adjustable, op.reads if in_layers and not only_measures(op, graph) else ()):
            if values[name].elements is None and values[name].dtype != dtype:
                if (name, dtype) not in casts:
                    casts[name, dtype] = cast = unused_name(f"{name}~{dtype.name}", values)
                    values[cast] = replace(values[name], dtype=dtype, guarded=False)
                    ops.append(Op(CAST, {"X": name}, {"Out": cast}, notes=Notes(op.notes.origins)))
                changed[name] = casts[name, dtype]
        for name in filter(widths.is_adjustable, op.writes):
            values[name] = replace(values[name], dtype=widths.stored(name))
        ops.append(noted(renamed(op, changed), dtype=dtype if in_layers and dtype != FLOAT32 else None))
    return replace(graph, ops=ops, values=values)


def _is_kept(op: Op, context: Context) -> bool:
    names = {name for origin in op.notes.origins for name in (origin.type, *origin.writes)}
    return not names.isdisjoint(context.settings.keep_fp32)


class _Widths:
    """A need for fp32 spreads through plain ops: backwards from where it arises, and forwards from any wide op.

    Bounded ops end it. So do heavy ones, unless what they read is known to lie beyond fp16's range. What
    enters or leaves a loop or a branch needs fp32, since state may add up small steps, or start at an infinity.
    """

    def __init__(self, graph: Graph, context: Context) -> None:
        self._graph, self._context, self._catalog = graph, context, context.catalog
        self._ops = [op for op in graph.ops if op.type not in CONTROL]
        self._narrow = context.settings.dtype
        self._magnitudes = Magnitudes(graph, context.catalog)
        self._exact = {
            *graph.outputs,
            *(n for op in graph.ops if op.notes.site in ("host", "flow") for n in (*op.reads, *op.writes)),
        }
        self._wide_ops: set[Op] = set()
        self._wanted = set(graph.outputs if context.holders else ())
        self._huge: set[str] = set()
        self._wide = set(graph.inputs if context.holders else ())
        self._want_backwards(self._growing() if self._narrow == FLOAT16 else set())

    def is_adjustable(self, name: str) -> bool:
        """Whether the precision decides a tensor's type."""
        return name in self._graph.values and self._graph.values[name].dtype == FLOAT32

    def stored(self, name: str) -> DType:
        """The type of a result, once its op is decided."""
        known = self._graph.values[name].elements is not None
        return (
            FLOAT32
            if known or any(name in names for names in (self._exact, self._wide, self._wanted))
            else self._narrow
        )

    def decide(self, op: Op) -> DType:
        """The type that the op computes in, which it passes on to its results. Ops come in order."""
        if op.type in CONTROL:
            self._wide.update(op.writes)
            return FLOAT32
        converter = self._catalog.converters[op.type]
        results = list(filter(self.is_adjustable, op.writes))
        if op.notes.site == "kernel" and self._narrow == FLOAT16:  # nothing would notice an overflow in its results
            peaks = self._magnitudes.after(op, self._stored_peak)
            self._wanted.update(name for name in results if peaks.get(name, math.inf) > HALF_MAX)
        spreads = self._huge if converter.numerics == "heavy" else self._wide
        is_wide = op in self._wide_ops or not spreads.isdisjoint(op.reads)
        misfits = [] if is_wide else self._misfits(op)
        if not is_wide and not misfits:
            return self._narrow
        if converter.numerics == "bounded":
            return FLOAT32
        if max(misfits, default=0) > 1 or not self._huge.isdisjoint(op.reads):
            self._huge.update(results)
            self._wide.update(results)
        elif not self._from_sizes(op):  # sizes need fp32 themselves, but what they scale does not
            only = [name for slot in converter.wide for name in op.outputs.get(slot, ())]
            self._wide.update(name for name in results if not only or name in only)
        return FLOAT32

    def _want_backwards(self, growing: set[Op]) -> None:
        for op in reversed(self._ops):
            converter = self._catalog.converters[op.type]
            is_kept = _is_kept(op, self._context)
            wanted = not self._wanted.isdisjoint(op.writes) and converter.numerics != "heavy"
            huge = not self._huge.isdisjoint(op.writes)
            declared = any(slot in op.inputs or slot in op.outputs for slot in converter.wide)
            if is_kept or wanted or huge or declared or op in growing or self._from_sizes(op):
                self._wide_ops.add(op)
            if (wanted or op in growing) and converter.numerics == "plain":
                self._wanted.update(op.reads)
            self._wanted.update(name for slot in converter.wide for name in op.inputs.get(slot, ()))
            if (huge and converter.numerics == "plain") or self._expects_huge(op):
                self._huge.update(name for name in op.reads if name not in self._graph.weights)
                self._wanted.update(op.reads)
                self._wide_ops.add(op)

    def _growing(self) -> set[Op]:
        """The ops that are likely to leave fp16's range, or could from inputs of a likely size."""
        likely: dict[str, float] = {}
        growing = set()
        for op in self._ops:
            peaks = self._magnitudes.after(op, lambda name: likely.get(name, _LIKELY))
            unchanged = max((likely.get(name, _LIKELY) for name in op.reads), default=_LIKELY)
            most = math.inf if self._catalog.converters[op.type].numerics == "plain" else _LIKELY
            for name in filter(self.is_adjustable, op.writes):
                likely[name] = min(peaks.get(name, unchanged), most)
                if likely[name] > max(HALF_MAX, unchanged):
                    growing.add(op)
                elif self._is_loud(op):
                    self._huge.add(name)
        return growing

    def _is_loud(self, op: Op) -> bool:
        """Whether its weights take even an input of ordinary size out of range."""
        filter = self._magnitudes.filter(op)
        return filter is not None and _ORDINARY * filter.gain > HALF_MAX * math.sqrt(filter.weights[0, 0].size)

    def _expects_huge(self, op: Op) -> bool:
        expects = self._catalog.trait(op, Expects) if self._narrow == FLOAT16 else None
        return expects is not None and (self._magnitudes.ask(op, expects.rule) or 0) > HALF_MAX

    def _from_sizes(self, op: Op) -> bool:
        return only_measures(op, self._graph) and any(name not in self._graph.weights for name in op.reads)

    def _stored_peak(self, name: str) -> float:
        is_narrow = name not in self._graph.inputs and self.is_adjustable(name) and self.stored(name) == FLOAT16
        return HALF_MAX if is_narrow else math.inf

    def _misfits(self, op: Op) -> list[float]:
        """The magnitudes of the constants, the converter's own too, that the narrow type cannot hold."""
        if self._narrow != FLOAT32 and op.notes.site == "layers":
            converter, precision = self._catalog.converters[op.type], self._context.settings.precision
            with suppress(TrtxError):
                trial = Trial(converter, op, self._graph.values, precision, self._narrow)
                for result in trial.results.values():
                    result.raw  # noqa: B018 (a constant is narrowed only when it becomes a layer)
                return trial.net.network.misfits
            return [1.0]  # it has layers only in fp32
        return []
