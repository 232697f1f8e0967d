"""Gives the results of one op their types and sizes, and finds whether it can become layers or a kernel."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from trtx._errors import TrtxError, Unsupported
from trtx._ir import sizes
from trtx._ir.graph import Op
from trtx._ir.reference import OpError, blaming, evaluate
from trtx._ir.sizes import CORNERS, OPT, POINTS, Dim, Symbolic
from trtx._ir.traits import Pointwise, Weighted
from trtx._ir.types import Array, TensorType
from trtx._ir.value import Layout, Value
from trtx._limits import PastLimit
from trtx._passes.context import Context
from trtx._passes.layer_elements import MOST_ELEMENTS, numbers
from trtx._passes.layer_shapes import Known
from trtx._passes.sampling import Finder, Samples, Types, check_size, stand_ins
from trtx._passes.tracing import trace
from trtx._passes.trial import SizedByData, Trial

_log = logging.getLogger("trtx.infer")
_MOST_MADE_UP = 1 << 24
Results = dict[str, Value]


class Inference:
    """Of one op, whose inputs are in `values` unless nothing is known of them. It is tried at the `corners`."""

    def __init__(self, op: Op, values: Mapping[str, Value], context: Context, corners: Sequence[int] = CORNERS) -> None:
        self._op, self._values, self._context, self._corners = op, values, context, corners
        self._converter = context.catalog.converters[op.type]
        self._converter.schema.attributes(op)
        self._converter.schema.arguments(op, str)
        self.no_layers = self.no_kernel = ""
        self.sized_by: Sequence[str] = ()
        """The inputs whose elements are not known, but decide the sizes of its layers."""
        self._by_data = any(values[name].by_data for name in op.reads if name in values)

    def constants(self) -> Results:
        """The outputs of an op that reads only constants."""
        types = {name: self._values[name].type for name in self._op.reads}
        try:  # a few bytes of attributes can ask for any amount of memory, so the layers are asked for the sizes first
            for name, type_ in self._trial(types).types().items():
                check_size(name, type_)
        except PastLimit:
            raise
        except TrtxError:
            pass  # the reference takes forms that the converter does not, and explains those that are invalid
        return {name: Value.of(array) for name, array in self._evaluated(types).items()}

    def results(self) -> Results:
        """Also sets `no_layers` and `no_kernel`. There are none if not even their ranks can be told."""
        op, values = self._op, self._values
        if unknown := [name for name in op.reads if name not in values]:
            self.no_layers = self.no_kernel = f"its input {unknown[0]!r} has no fixed rank or no bound on its size"
            return {}
        results: Results = {}
        layered, by_data = None, False
        try:
            if (key := self._key()) in self._context.proven:
                results = {name: one for name, one in zip(op.writes, self._context.proven[key], strict=True) if one}
            else:
                layered = self._samples(self._by_layers)
                results = self._proven(layered)
                if key:
                    self._context.proven[key] = [results.get(name) for name in op.writes]
        except Unsupported as declined:
            self.no_layers, by_data = str(declined) or "its converter declines", isinstance(declined, SizedByData)
            self.sized_by = declined.names if isinstance(declined, SizedByData) else ()
        sampled = self._by_kernel() or layered
        with suppress(SizedByData):
            results = results or (sampled.suggested() if sampled else self._on_host(by_data))
        layout = self._layout()
        return {name: replace(one, layout=layout if one.ndim > 2 else Layout.PLAIN) for name, one in results.items()}

    def _key(self) -> object:
        """All that decides the op's layers, unless that includes the elements of a tensor."""
        op, values = self._op, self._values
        if any(values[name].elements is not None or values[name].seen for name in op.reads):
            return None
        first = {name: index for index, name in reversed(list(enumerate(op.reads)))}
        inputs = [(slot, *((first[n], values[n].dtype, values[n].shape) for n in ns)) for slot, ns in op.inputs.items()]
        outputs = [(slot, len(names)) for slot, names in op.outputs.items()]
        plain = all(isinstance(value, str | int | float | list | tuple) for value in op.attrs.values())
        return (op.type, repr(op.attrs), *inputs, *outputs) if plain else None

    def _samples(self, find: Finder) -> Samples:
        return Samples(self._op, self._values, self._context, find, self._corners)

    def _rule_samples(self, rule: Callable[[Op, Callable[[str], TensorType]], Types]) -> Samples:
        """A rule is asked again at run time, so it may decline the largest sizes that the data could give."""
        op, values = self._op, self._values

        def find(types: Types) -> Types:
            return rule(op, lambda name: TensorType(types[name].dtype, types[name].shape, values[name].constant))

        return Samples(op, values, self._context, find, [OPT] if self._by_data else self._corners)

    def _trial(self, types: Types) -> Trial:
        fixed = {name: Value(type_.dtype, type_.shape, type_.value) for name, type_ in types.items()}
        return Trial(self._converter, self._op, fixed, self._context.settings.precision)

    def _evaluated(self, types: Types) -> dict[str, Array]:
        return evaluate(self._converter, self._op, lambda name: np.asarray(types[name].value))

    def _by_layers(self, types: Types) -> Types:
        outputs = self._trial(types).types()
        if any(-1 in type_.shape for type_ in outputs.values()):
            raise SizedByData
        is_costly = self._by_data and any(math.prod(type_.shape) > MOST_ELEMENTS for type_ in outputs.values())
        if types and not is_costly and all(type_.value is not None for type_ in types.values()):
            for name, type_ in outputs.items():
                check_size(name, type_)
            return {name: TensorType.of(array) for name, array in self._evaluated(types).items()}
        return outputs

    def _proven(self, samples: Samples) -> Results:
        """The outputs of the op's layers at every shape."""
        if not samples.varies:
            return {name: Value(type_.dtype, type_.shape, type_.value) for name, type_ in samples.first.items()}
        trial = Trial(self._converter, self._op, self._values, self._context.settings.precision)
        given = {one.raw: self._known(name) for name, one in trial.inputs.items()}
        layered = {name: one.raw for name, one in trial.results.items() if one.value is None}
        unknown = partial(self._context.symbols.new, "?", [0] * POINTS * self._context.symbols.profiles, None)
        traced = dict(zip(layered, trace(trial.net.raw, given, list(layered.values()), unknown), strict=True))
        results = {}
        for name, type_ in trial.types().items():
            if type_.ndim != samples.first[name].ndim:
                raise OpError(f"{self._op}: its converter gives {type_} for dynamic sizes, but {samples.first[name]}.")
            shape, elements = traced.get(name) or (type_.shape, type_.value)
            shape = tuple(
                size if type_.shape[axis] >= 0 else self._confirmed(size, name, axis, samples)
                for axis, size in enumerate(shape)
            )
            seen = samples.elements(name) if elements is None else ()
            results[name] = Value(type_.dtype, shape, settled(elements, type_.dtype), seen=seen)
        return results

    def _known(self, name: str) -> Known:
        value = self._values[name]
        return Known(value.shape, value.elements if value.constant is None else numbers(value.constant))

    def _confirmed(self, size: Dim, name: str, axis: int, samples: Samples) -> Dim:
        """The size, if it is what TensorRT gave at the corners. If not, nothing is proven of it."""
        agrees = all(sizes.at(size, point) == types[name].shape[axis] for point, types in samples.points.items())
        if agrees and not (samples.by_data and isinstance(size, Symbolic) and not size.bounded):
            return sizes.tightened(size) if isinstance(size, Symbolic) and _may_mislead(size) else size
        if not isinstance(size, Symbolic) or size.bounded:
            _log.debug("%s: size %d of %r is traced as %s, but TensorRT disagrees.", self._op, axis, name, size)
        return samples.unproven(name, axis)

    def _by_kernel(self) -> Samples | None:
        if self._op.type not in self._context.catalog.kernels:
            self.no_kernel = "it has no kernel"
            return None
        try:
            return self._rule_samples(self._context.catalog.kernel_types)
        except Unsupported as declined:
            self.no_kernel = str(declined) or "its kernel declines"
            return None

    def _by_host_rule(self, op: Op, lookup: Callable[[str], TensorType]) -> Types:
        assert self._converter.infer
        with blaming(op):
            return self._converter.named(op, self._context.catalog.ask(op, self._converter.infer, lookup))

    def _on_host(self, by_data: bool) -> Results:
        try:
            if self._converter.infer:
                return self._rule_samples(self._by_host_rule).suggested()
            reads_data = any(self._values[name].elements is None for name in self._op.reads)
            return {} if by_data else self._samples(self._by_reference).suggested(by_data=reads_data)
        except PastLimit:
            raise
        except TrtxError:
            return {}  # made-up values may be invalid where real ones are not: the run will tell

    def _by_reference(self, types: Types) -> Types:
        if types and all(type_.value is not None for type_ in types.values()):
            return {name: TensorType.of(array) for name, array in self._evaluated(types).items()}
        if self._by_data and sum(math.prod(type_.shape) for type_ in types.values()) > _MOST_MADE_UP:
            raise OpError(f"{self._op}: its reference would take too long at sizes that are only guessed")
        fillings = {name: stand_ins(type_) for name, type_ in types.items()}

        def outputs(filling: int) -> Types:
            arrays = evaluate(self._converter, self._op, lambda name: fillings[name][filling])
            return {name: TensorType(array.dtype, array.shape) for name, array in arrays.items()}

        plain = outputs(0)
        with suppress(OpError):
            if outputs(1) != plain:
                raise SizedByData
        return plain

    def _layout(self) -> Layout:
        op, catalog = self._op, self._context.catalog
        if weighted := catalog.trait(op, Weighted):
            filter = catalog.ask(op, weighted.read, lambda name: self._values[name].type)
            if filter and filter.taps:
                return Layout.CHANNELS_FIRST if filter.axis == 1 else Layout.CHANNELS_LAST
        if catalog.trait(op, Pointwise):
            rank = max(self._values[name].ndim for name in op.reads)
            layouts = (self._values[name].layout for name in op.reads if self._values[name].ndim == rank)
            return next((layout for layout in layouts if layout != Layout.PLAIN), Layout.PLAIN)
        return Layout.PLAIN


def _may_mislead(size: Symbolic) -> bool:
    """Whether bounds that are too wide may hide what converters ask: that a size is fixed, or is never 0 or 1."""
    least = size.samples.min()
    return bool(least == size.samples.max() or sizes.bounds_of(size)[0] < min(least, 2))


def settled(elements: Array | None, dtype: np.dtype[np.generic]) -> Array | None:
    """As a constant, if no symbol is left in them."""
    if elements is None or any(isinstance(one, Symbolic) for one in elements.flat if elements.dtype == object):
        return elements
    return elements.astype(dtype)
