"""Turns ops into the tensors and stages of a kernel, by what their traits say of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trtx import Graph, Op
from trtx.ext import Affine, Catalog, Computes, Counts, Filter, Value, Weighted, can_be_fused, forms, sources_of
from trtx_turns.kernel import SMALL, Kernel, ctype_of, likely
from trtx_turns.tensors import Indices, Size, Tensor, UnfitError, computed, sliced, transposed

Meaning = forms.Form | forms.Counting | Filter
_IMAGES = (forms.Convolution, forms.Pool, forms.Resize)
_FOLDS = {"sum": "Sum", "mean": "Sum", "max": "Max", "argmax": "ArgMax"}
_MOST_INLINED = 24  # ops in one expression


def meaning_of(op: Op, graph: Graph, catalog: Catalog) -> Meaning | None:
    """None for an op that must stay as it is, such as one that only gives sizes."""
    if not can_be_fused(op, graph):
        return None
    if op.type == "trtx.cast":
        return forms.Reshape("X")

    def ask(trait: Any) -> Any:
        return trait and catalog.ask(op, trait.read, lambda name: graph.values[name].type)

    if filter := ask(catalog.trait(op, Weighted)):
        return None if filter.taps or filter.groups > 1 else filter
    if line := ask(catalog.trait(op, Affine)):
        if not (line.scale == 1).all():
            return forms.Formula("{0} * {1} + {2}", [line.source, line.scale, line.shift])
        return forms.Formula("{0} + {1}", [line.source, line.shift])
    form: Meaning | None = ask(catalog.trait(op, Computes)) or ask(catalog.trait(op, Counts))
    return None if isinstance(form, _IMAGES) else form


class Lifter:
    """Takes ops in order. `readers` says how often each tensor is needed."""

    def __init__(self, graph: Graph, readers: Counter[str]) -> None:
        self._values, self._readers = graph.values, readers
        self.kernel = Kernel({name: graph.values[name] for name in graph.inputs if name in graph.values})
        self._tensors: dict[str, Tensor] = {}

    def lift(self, op: Op, meaning: Meaning) -> None:
        operands, indexing = list(map(self.tensor, sources_of(op, meaning))), self.kernel.indexing
        if isinstance(meaning, forms.Parts):
            results = [sliced(operands[0], meaning.axis, part) for part in meaning.ranges]
        else:
            results = [self._result(op, meaning, operands, self._values[op.writes[0]])]
        for name, result in zip(op.writes, results, strict=False):
            indexing.count(shape := self._values[name].shape)
            result = indexing.reshaped(result, shape)
            is_reused = self._readers[name] > 1 and result.cost > 1 and likely(shape) <= SMALL
            self._tensors[name] = self.kernel.store(result) if is_reused or result.cost > _MOST_INLINED else result

    def tensor(self, name: str) -> Tensor:
        if name not in self._tensors:
            value = self._values[name]
            if value.constant is not None:
                self._tensors[name] = self.kernel.constant(value.constant)
            elif value.elements is not None and value.elements.size == 1 and value.dtype.kind == "i":
                self._tensors[name] = self.kernel.size(value.elements.item(), value)
            elif value.elements is not None:
                raise UnfitError("it reads a list of sizes")
            else:
                self._tensors[name] = self.kernel.input(name, value)
        return self._tensors[name]

    def _result(self, op: Op, meaning: Meaning, operands: list[Tensor], result: Value) -> Tensor:
        x, kernel = next(iter(operands), None), self.kernel
        if isinstance(meaning, forms.Formula | forms.Exact):
            return self._formula(meaning, operands, result)
        assert x is not None
        if isinstance(meaning, forms.Reshape):
            return x
        if isinstance(meaning, forms.Transpose) and meaning.shape is None:
            return transposed(x, meaning.order)
        if isinstance(meaning, forms.Join) and len({one.ctype for one in operands}) == 1:
            return kernel.indexing.joined(operands, meaning.axis, result.shape)
        if isinstance(meaning, forms.Reduce):
            total = kernel.reduced(_FOLDS[meaning.kind], x, meaning.axes)
            count = kernel.indexing.count([x.shape[axis] for axis in meaning.axes])
            return computed(
                f"{{0}} / {count}" if meaning.kind == "mean" else "{0}", [total], total.shape, ctype_of(result.dtype)
            )
        if isinstance(meaning, forms.Softmax):
            x = kernel.store(x)
            raised = computed("__expf({0} - {1})", [x, kernel.reduced("Max", x, [meaning.axis])], x.shape, "float")
            return computed(
                "__fdividef({0}, {1})", [raised, kernel.reduced("Sum", raised, [meaning.axis])], x.shape, "float"
            )
        if isinstance(meaning, forms.Normalize):
            return self._normalized(meaning, kernel.store(x))
        if isinstance(meaning, forms.Product):
            left, right = (
                _last_two_swapped(one) if swaps else one
                for one, swaps in zip(operands, meaning.transposed, strict=True)
            )
            return self._scaled(self._product(left, right, result.shape), meaning.scale)
        if isinstance(meaning, Filter) and meaning.axis in (-1, len(x.shape) - 1):
            return self._filtered(x, meaning, narrow=op.notes.dtype == np.float16)
        if isinstance(meaning, forms.OneHot | forms.Take):
            return self._indexed(op, meaning, operands, result)
        raise UnfitError("the kernel has no such stage")

    def _formula(self, form: forms.Formula | forms.Exact, sources: list[Tensor], result: Value) -> Tensor:
        given = iter(sources)
        operands = [
            next(given) if isinstance(one, str) else self.kernel.constant(np.asarray(one)) for one in form.operands
        ]
        operands = [self._spread(one, result.shape) for one in operands]
        text = form.text if isinstance(form, forms.Exact) or form.total else f"faults.no_nan({form.text})"
        return computed(text, operands, result.shape, ctype_of(result.dtype))

    def _spread(self, x: Tensor, shape: Sequence[Size]) -> Tensor:
        """What a large tensor reads again and again is computed first."""
        return self.kernel.store(x) if likely(shape) > max(likely(x.shape), SMALL // 2) else x

    def _product(self, left: Tensor, right: Tensor, shape: Sequence[Size]) -> Tensor:
        if left.shape[-1] != right.shape[-2]:
            raise UnfitError("its sizes are not proven to fit each other")
        whole, reshaped = (*shape[:-1], left.shape[-1], shape[-1]), self.kernel.indexing.reshaped
        left, right = reshaped(left, (*left.shape, 1)), reshaped(right, (*right.shape[:-2], 1, *right.shape[-2:]))
        terms = computed("{0} * {1}", [self._spread(left, whole), self._spread(right, whole)], whole, "float")
        return self.kernel.reduced("Sum", terms, [len(whole) - 2])

    def _filtered(self, x: Tensor, filter: Filter, *, narrow: bool) -> Tensor:
        matrix, shape = filter.weights[0, :, :, 0], (*x.shape[:-1], filter.outputs)
        if narrow and matrix.size > SMALL // 2 and filter.outputs > 1:
            product = self.kernel.weighted(self.kernel.store(x), matrix)
        else:
            product = self.kernel.indexing.reshaped(
                self._product(x, _last_two_swapped(self.kernel.constant(matrix)), shape), shape
            )
        return (
            product
            if filter.bias is None
            else computed("{0} + {1}", [product, self.kernel.constant(filter.bias)], shape, "float")
        )

    def _scaled(self, x: Tensor, factor: float) -> Tensor:
        return (
            x if factor == 1 else computed("{0} * {1}", [x, self.kernel.constant(np.array(factor))], x.shape, "float")
        )

    def _normalized(self, form: forms.Normalize, x: Tensor) -> Tensor:
        kernel, count = self.kernel, self.kernel.indexing.count([x.shape[form.axis]])
        centred = computed(f"{{0}} - {{1}} / {count}", [x, kernel.reduced("Sum", x, [form.axis])], x.shape, "float")
        squares = kernel.reduced("Sum", computed("{0} * {0}", [centred], x.shape, "float"), [form.axis])
        along = (-1, *[1] * (len(x.shape) - form.axis - 1))
        constants = (np.array(form.epsilon), form.scale.reshape(along), form.shift.reshape(along))
        text = f"{{0}} * rsqrtf({{1}} / {count} + {{2}}) * {{3}} + {{4}}"
        return computed(text, [centred, squares, *map(kernel.constant, constants)], x.shape, "float")

    def _indexed(self, op: Op, form: forms.OneHot | forms.Take, operands: list[Tensor], result: Value) -> Tensor:
        kernel, source, index = self.kernel, operands[0], operands[-1]
        size, from_end = (
            (result.shape[-1], False) if isinstance(form, forms.OneHot) else (source.shape[form.axis], form.from_end)
        )
        check = kernel.check(f"{op.notes.origins[0]}: {form.error}")
        text = f"faults.index({{0}}, {kernel.indexing.count([size])}, {str(from_end).lower()}, {check})"
        places, rank = kernel.store(computed(text, [index], index.shape, "int")), len(index.shape)
        if isinstance(form, forms.OneHot):
            ctype = ctype_of(result.dtype)
            return Tensor(
                (*index.shape, size), ctype, lambda at: f"{ctype}({places.at(at[:-1])} == {at[-1]})", places.level, 1
            )
        before, after = source.shape[: form.axis], source.shape[form.axis + 1 :]

        def at(indices: Indices) -> str:
            end = len(before) + rank
            return source.at([*indices[: len(before)], places.at(indices[len(before) : end]), *indices[end:]])

        level = max(source.level, places.level)
        return replace(source, shape=(*before, *index.shape, *after), at=at, level=level, cost=source.cost + 2)


def _last_two_swapped(x: Tensor) -> Tensor:
    rank = len(x.shape)
    return transposed(x, [*range(rank - 2), rank - 1, rank - 2])
