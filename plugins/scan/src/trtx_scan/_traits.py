"""Holds the traits that an op declares to its reference. Each check yields what it finds wrong."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from trtx import Array, TrtxError
from trtx.ext import (
    Affine,
    Apart,
    Computes,
    Device,
    Fills,
    Magnitude,
    Measures,
    Moves,
    Operator,
    Peak,
    Pointwise,
    Prepared,
    Registry,
    Trait,
    Weighted,
    compare,
    is_float,
)
from trtx_scan._example import Arrays, Example, differs, places, planted
from trtx_scan._forms import form_faults
from trtx_scan._non_finite import layer_faults

FALSE_TRAIT = "Its declaration "
"""How the message of a failure begins."""

_FP16_MAX = float(np.finfo(np.float16).max)
_SLACK = 1.001  # for the reference's own rounding
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


def false_trait(prepared: Prepared, precision: str, device: Device, registry: Registry) -> str:
    """The first declaration that is false for a program, in words, or nothing."""
    example = Example(prepared.graph, {**prepared.graph.weights, **prepared.feeds[0]}, registry)
    with np.errstate(all="ignore"):
        name, fault = next(_faults(example, prepared, precision, device), ("", ""))
    inputs = ", ".join(f"{key} = {example.type(key)}" for key in example.values)
    attrs = "".join(f", {key} = {value!r}" for key, value in example.op.attrs.items())
    return f"{FALSE_TRAIT}{name} is false for {inputs}{attrs}: {fault}." if fault else ""


def _faults(example: Example, prepared: Prepared, precision: str, device: Device) -> Iterator[tuple[str, str]]:
    usual = example.results()
    for kind, check in _CHECKS.items():
        if trait := example.trait(kind):
            try:
                yield from ((kind.__name__, fault) for fault in check(example, trait, usual))
            except (TrtxError, ValueError) as error:  # NumPy's, if a form's arrays have the wrong shapes
                yield kind.__name__, f"it cannot be applied ({error})"
    if example.converter.numerics == "bounded" and not any(map(example.trait, (Peak, Moves, Fills, Affine))):
        yield from (('numerics="bounded"', fault) for fault in _bounded(example, usual))
    if precision == "fp16":
        yield from layer_faults(example, prepared.ranges, device)


def _largest(array: Array) -> float:
    sizes = np.abs(array.astype(np.float64))
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))


def _scaled_to(peak: float, array: Array) -> Array:
    return array * (peak / (_largest(array) or 1))


def _rescaled(example: Example, usual: Arrays) -> Iterator[tuple[Arrays, Arrays]]:
    """Inputs and results: as drawn, and with the inputs that are no constants tiny, and at the end of fp16's range."""
    yield example.values, usual
    for peak in (1e-3, _FP16_MAX):
        changed = example.mapped(partial(_scaled_to, peak), weights=False)
        if results := example.results_like(usual, changed):
            yield {**example.values, **changed}, results


def _peak(example: Example, peak: Peak, usual: Arrays) -> Iterator[str]:
    op, slots = example.op, example.converter.outputs
    for values, results in _rescaled(example, usual):
        magnitudes = {name: Magnitude(_largest(array)) for name, array in values.items()}
        for name, magnitude in magnitudes.items():
            magnitude.type = example.type(name)
        found = example.registry.ask(op, peak.rule, magnitudes.__getitem__)
        if found is None:
            return
        bounds = dict(zip(slots, found, strict=True)) if isinstance(found, tuple) else dict.fromkeys(op.outputs, found)
        for slot, names in op.outputs.items():
            for name in names:
                if is_float(results[name].dtype) and _largest(results[name]) > bounds[slot] * _SLACK:
                    given = ", ".join(f"{key} up to {size:g}" for key, size in magnitudes.items())
                    yield f"with {given}, it allows {bounds[slot]:g}, but {slot} reaches {_largest(results[name]):g}"


def _bounded(example: Example, usual: Arrays) -> Iterator[str]:
    for _, results in _rescaled(example, usual):
        for name, array in results.items():
            if is_float(array.dtype) and _largest(array) > _FP16_MAX * _SLACK:
                yield f"{name} reaches {_largest(array):g} from inputs that fit fp16, so the op needs a Peak"


def _moves(example: Example, moves: Moves, usual: Arrays) -> Iterator[str]:
    return _copies(example, usual, [0.0], keeps_all=moves.keeps_all)


def _fills(example: Example, fills: Fills, usual: Arrays) -> Iterator[str]:
    if (numbers := example.ask(fills.numbers)) is not None:
        yield from _copies(example, usual, numbers, keeps_all=False)


def _copies(example: Example, usual: Arrays, fillers: Sequence[float], *, keeps_all: bool) -> Iterator[str]:
    """Each element gets a number of its own, from which no plain arithmetic makes another's."""
    random = np.random.default_rng(0)
    marked = example.mapped(lambda x: random.uniform(1, 2, x.shape) * random.choice([-1, 1], x.shape))
    if not (results := example.results_like(usual, marked)):
        return
    given, found = (
        np.concatenate([fillers, *(one.ravel() for one in side.values() if is_float(one.dtype))]).astype(np.float32)
        for side in (marked, results)
    )
    if not (np.isin(found, given) | np.isnan(found)).all():
        yield "a result holds a number that is in no input"
    if keeps_all and not np.isin(given, found).all():
        yield "it says keeps_all, but an element of an input is in no result"


def _measures(example: Example, _: Measures, usual: Arrays) -> Iterator[str]:
    read = example.registry.elements_read(example.op)
    results = example.results({name: x for name, x in example.mapped(lambda x: 1 - 3 * x).items() if name not in read})
    if not all(compare(results[name], array).ok for name, array in usual.items()):
        yield "a result changes with the elements of a float input"


def _apart(example: Example, apart: Apart, usual: Arrays) -> Iterator[str]:
    """Only in a result of an input's own shape is it sure that an axis has kept its size."""
    for slot, axes in example.ask(apart.axes).items():
        for name in example.floats.keys() & set(example.op.inputs.get(slot, ())):
            for axis in axes:
                changed = example.values[name].copy()
                np.moveaxis(changed, axis, 0)[0] = 1 - 3 * np.moveaxis(changed, axis, 0)[0]
                for result, array in (example.results_like(usual, {name: changed}) or {}).items():
                    if array.shape == changed.shape and all(at.any() for at in differs(array, usual[result]).nonzero()):
                        yield f"the first position along axis {axis} of {name} changes other positions of {result}"


def _pointwise(example: Example, _: Pointwise, usual: Arrays) -> Iterator[str]:
    """An input of a lower rank is left as it is, since an attribute may say how it lines up."""
    for result, array in usual.items():
        whole = {name: one for name, one in example.values.items() if one.ndim == array.ndim}
        if any(
            size not in (1, own) for one in whole.values() for size, own in zip(one.shape, array.shape, strict=True)
        ):
            yield f"an input cannot be broadcast to the shape of {result}"
        for name in [name for name in example.floats if name in whole]:
            for index in places(one := whole[name]):
                reached = planted(np.zeros(one.shape, bool), index, True)
                moved = example.results_like(usual, {name: planted(one, index, 1.5 - one[index])})
                if moved and (differs(moved[result], array) & ~reached).any():
                    yield f"{name}{list(index)} changes other elements of {result} than its own"
        if array.ndim and all(name in whole or one.size == 1 for name, one in example.values.items()):
            axes = tuple(range(array.ndim))
            rolled = example.results_like(usual, {name: np.roll(one, 1, axes) for name, one in whole.items()})
            if rolled and not compare(rolled[result], np.roll(array, 1, axes)).ok:
                yield f"an element of {result} depends on its position"


def _mismatch(found: Array, right: Array) -> str:
    """The bound is a narrow type's, since the two sides round and cancel in different ways."""
    return compare(np.asarray(found).astype(right.dtype), right, "fp16").problem


def _operator(example: Example, trait: Operator, usual: Arrays) -> Iterator[str]:
    (x, y), (result,) = (example.values[name] for name in example.op.reads), usual.values()
    if is_float(result.dtype) and x.ndim == y.ndim and (problem := _mismatch(_OPERATORS[trait.symbol](x, y), result)):
        yield f"x {trait.symbol} y is not the reference's result: {problem}"


def _affine(example: Example, affine: Affine, usual: Arrays) -> Iterator[str]:
    if form := example.ask(affine.read):
        source = example.values[example.op.inputs[form.source][0]]
        if not form.scale.ndim == form.shift.ndim == source.ndim:
            yield "its scale and shift must have the rank of the source"
        if problem := _mismatch(source * form.scale + form.shift, usual[example.op.writes[0]]):
            yield f"source * scale + shift is not the reference's result: {problem}"


def _weighted(example: Example, _: Weighted, usual: Arrays) -> Iterator[str]:
    """A filter does not say where its windows lie. So the op is changed as rewrites change it, and must follow."""
    if not (filter := example.filter()):
        return
    (source,), result = example.op.inputs[filter.source], example.op.writes[0]
    x, y, random = example.values[source], usual[result], np.random.default_rng(0)
    if not is_float(x.dtype):
        return

    def by_channel(vector: Array | None) -> Any:
        return 0 if vector is None else np.moveaxis(vector.reshape(-1, *[1] * (x.ndim - 1)), 0, filter.axis)

    def run(weights: Array | None, bias: Array | None, x: Array) -> Array:
        return example.with_constants(filter.slots(weights, bias)).results({source: x})[result]

    if problem := _mismatch(run(filter.weights, filter.bias, x), y) or _mismatch(run(None, filter.bias, x), y):
        yield f"Filter.slots does not give the op back from its own weights and bias: {problem}"
    before, after = (random.uniform(0.5, 2, count) for count in (filter.inputs, filter.outputs))
    bias = None if filter.bias is None else random.uniform(-1, 1, filter.outputs)
    by_input = filter.weights * before.reshape(filter.groups, 1, -1, 1)
    unbiased = example.results({source: (x * by_channel(before)).astype(x.dtype)})[result] - by_channel(filter.bias)
    scaled = run(by_input * after.reshape(filter.groups, -1, 1, 1), bias, x)
    if problem := _mismatch(unbiased * by_channel(after) + by_channel(bias), scaled):
        yield f"the axes of Filter.weights are not groups, outputs, inputs and taps, or its bias is wrong: {problem}"
    if _largest(y - by_channel(filter.bias)) > filter.gain * _largest(x) * _SLACK + 1e-5 * _largest(y):
        yield "the result is larger than Filter.weights can make it"
    if not filter.meets_zeros:
        even = example.results({source: np.broadcast_to(by_channel(before), x.shape).astype(x.dtype)})[result]
        sums = by_channel(by_input.sum((2, 3)).ravel()) + by_channel(filter.bias)
        if problem := _mismatch(np.broadcast_to(sums, y.shape), even):
            yield f"Filter.meets_zeros is false, yet an even input does not give the sums of the weights: {problem}"
    if math.prod(filter.taps) != filter.weights.shape[3]:
        yield "Filter.taps does not match the last axis of Filter.weights"


_CHECKS: dict[type[Trait], Callable[[Example, Any, Arrays], Iterator[str]]] = {
    Peak: _peak,
    Moves: _moves,
    Fills: _fills,
    Measures: _measures,
    Pointwise: _pointwise,
    Apart: _apart,
    Operator: _operator,
    Affine: _affine,
    Weighted: _weighted,
    Computes: form_faults,
}
