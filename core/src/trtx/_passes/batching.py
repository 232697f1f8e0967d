"""Proves that an engine computes each sample of a batch from that sample alone, so that a batch may be padded."""

import math
from collections.abc import Sequence

from trtx._ir import forms
from trtx._ir.catalog import Catalog
from trtx._ir.graph import CAST, Graph, Op, only_measures
from trtx._ir.traits import Pointwise
from trtx._passes.magnitudes import Magnitudes


def may_pad(body: Graph, catalog: Catalog) -> bool:
    """Whether that is so, only the first axes of inputs and outputs vary, and it has windows, which compile slowly."""
    samples = _Samples(body, catalog)
    if not samples.rows or any(-1 in body.values[name].type.shape[1:] for name in (*body.inputs, *body.outputs)):
        return False
    return all(map(samples.follow, body.ops)) and samples.has_windows and samples.rows.keys() >= set(body.outputs)


class _Samples:
    """A tensor that holds the batch has one axis that varies. Along it, each sample has the same number of `rows`."""

    def __init__(self, body: Graph, catalog: Catalog) -> None:
        self._body, self._catalog, self._magnitudes = body, catalog, Magnitudes(body, catalog)
        self._needed = {*body.outputs, *(name for op in body.ops for name in op.reads)}
        self.rows = {name: 1 for name in body.inputs if -1 in self._shape(name)}
        self.has_windows = False

    def follow(self, op: Op) -> bool:
        """Whether the op is proven to keep samples apart."""
        values, results = self._body.values, [name for name in op.writes if name in self._needed]
        if only_measures(op, self._body):
            return True
        computes = self._catalog.trait(op, forms.Computes)
        form = self._magnitudes.ask(op, computes.read) if computes else None
        reads_sizes = any(values[name].elements is not None and values[name].varies for name in op.reads)
        if reads_sizes and not isinstance(form, forms.Reshape | forms.Resize):  # those are held to their shapes below
            return False
        sources = [name for name in op.reads if name in self.rows]
        if not sources:
            return not any(-1 in self._shape(name) for name in results)
        if len({self.rows[name] for name in sources}) > 1 or any(self._shape(name).count(-1) != 1 for name in results):
            return False
        slots = () if op.type == CAST else self._catalog.converters[op.type].outputs
        if slots and not set(op.outputs.get(slots[0], ())).issuperset(results):  # only the first result is described
            return False
        self.has_windows |= isinstance(form, forms.Convolution | forms.Pool)
        rows = [self._rows_after(op, form, sources, name) for name in results]
        self.rows.update(zip(results, rows, strict=True))
        return all(rows)

    def _rows_after(self, op: Op, form: forms.Form | None, sources: Sequence[str], result: str) -> int:
        """Or 0. An op that sums along the batch, or pairs its samples, has left no axis that varies, or two."""
        shape, rows = self._shape(sources[0]), self.rows[sources[0]]
        axis, new = shape.index(-1), self._shape(result)
        filter = self._magnitudes.filter(op)
        if isinstance(form, forms.Convolution):
            return rows if filter and axis == 0 else 0
        if isinstance(form, forms.Pool | forms.Resize):
            return rows if axis == new.index(-1) == 0 and len(sources) == 1 else 0
        if isinstance(form, forms.Softmax | forms.Normalize | forms.Join):
            return rows if form.axis != axis else 0
        if isinstance(form, forms.Pad):
            return rows if form.widths[axis] == (0, 0) else 0
        if isinstance(form, forms.Reshape):
            return _reshaped(shape, rows, new)
        if isinstance(form, forms.Parts) and form.axis != axis:
            length = len(form.ranges[next(names for names in op.outputs.values() if result in names).index(result)])
            return _reshaped([length if at == form.axis else size for at, size in enumerate(shape)], rows, new)
        if isinstance(form, forms.Transpose) and form.shape is None:
            return _reshaped([shape[at] for at in form.order], rows, new)
        if isinstance(form, forms.Transpose) and form.shape and form.shape[0] is None:
            return _reshaped(shape, rows, new) if axis == form.order[0] == 0 else 0
        if isinstance(form, forms.Formula | forms.Product | forms.Reduce) or op.type == CAST:
            return rows
        is_plain = self._catalog.trait(op, Pointwise) or self._magnitudes.affine(op) or (filter and not filter.taps)
        return rows if is_plain else 0

    def _shape(self, name: str) -> Sequence[int]:
        return self._body.values[name].type.shape


def _reshaped(old: Sequence[int], rows: int, new: Sequence[int]) -> int:
    """Each sample's rows after a reshape, or 0 if it does not keep them whole and in their place."""
    (before, after), (new_before, new_after) = (
        (math.prod(shape[: shape.index(-1)]), math.prod(shape[shape.index(-1) + 1 :])) for shape in (old, new)
    )
    return rows * after // new_after if before == new_before and new_after and not rows * after % new_after else 0
