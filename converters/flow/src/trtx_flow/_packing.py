"""Takes tensor arrays through loops and branches, which know only tensors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtx import Unsupported
from trtx.ext import Flow
from trtx_flow._arrays import Listed, Sizes, Stacked, TensorArray, kind_of, stacked, with_ragged
from trtx_flow._integers import filled, number, sizes_of

Item = str | TensorArray


@dataclass(frozen=True)
class _Layout:
    """Of an array's elements. Each size is a number, an outer tensor and its axis, or None where they may differ."""

    dtype: np.dtype[Any]
    sizes: tuple[int | tuple[str, int] | None, ...]

    @property
    def ragged(self) -> frozenset[int]:
        return frozenset(axis for axis, size in enumerate(self.sizes) if size is None)


class _Misfit(Exception):
    """The array at this place has elements that its layout does not foresee."""

    def __init__(self, place: int, dtype: np.dtype[Any], sizes: Sizes) -> None:
        self.place, self.dtype, self.sizes = place, dtype, sizes


class Packing:
    """What an array's elements are like shows only once a region has written them. So it is learned by trying."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._layouts: dict[int, _Layout] = {}
        self._are_arrays: list[bool] = []

    def settled(self, attempt: Callable[[], list[Item]]) -> list[Item]:
        """The result of the first attempt in which all that is packed fits."""
        while True:
            try:
                return attempt()
            except _Misfit as misfit:
                self._layouts[misfit.place] = self._widened(misfit)

    def pack(self, items: Sequence[Item]) -> list[str]:
        self._are_arrays, tensors = [not isinstance(item, str) for item in items], list[str]()
        for place, item in enumerate(items):
            if isinstance(item, str):
                tensors.append(item)
            elif array := self.fitted(place, item):
                tensors += [array.rows, array.length, *filter(None, [array.sizes])]
        return tensors

    def unpack(self, tensors: Sequence[str], spare: Mapping[int, int] | None = None) -> list[Item]:
        """`spare` is by place, as in `Stacked`."""
        given, items = iter(tensors), list[Item]()
        for place, is_array in enumerate(self._are_arrays):
            if layout := self._layouts.get(place):
                rows, length, sizes = next(given), next(given), next(given) if layout.ragged else None
                items.append(Stacked(rows, length, layout.ragged, sizes, (spare or {}).get(place, 0)))
            else:
                items.append(Listed() if is_array else next(given))
        return items

    def fitted(self, place: int, array: TensorArray) -> Stacked | None:
        """The array in the layout of its place. None if it has been empty there so far."""
        flow, layout, kind = self._flow, self._layouts.get(place), kind_of(self._flow, array)
        if not layout:
            if kind:
                raise _Misfit(place, *kind)
            return None
        if not kind:
            return with_ragged(flow, self._empty(layout), layout.ragged)
        if (kind[0], len(kind[1])) != (layout.dtype, len(layout.sizes)):
            raise Unsupported("the elements of a tensor array differ in rank or type")
        foreseen = tuple(
            flow.value(size[0]).shape[size[1]] if isinstance(size, tuple) else size for size in layout.sizes
        )
        if (
            kept := tuple(size if size == own else None for size, own in zip(foreseen, kind[1], strict=True))
        ) != foreseen:
            raise _Misfit(place, layout.dtype, kept)
        return with_ragged(flow, stacked(flow, array), layout.ragged)

    def _widened(self, misfit: _Misfit) -> _Layout:
        if old := self._layouts.get(misfit.place):
            pairs = zip(old.sizes, misfit.sizes, strict=True)
            return _Layout(old.dtype, tuple(None if new is None else size for size, new in pairs))
        sizes = (size if size is None or isinstance(size, int) else self._flow.holder(size) for size in misfit.sizes)
        return _Layout(misfit.dtype, tuple(sizes))

    def _empty(self, layout: _Layout) -> Stacked:
        flow = self._flow
        shape = [
            sizes_of(flow, size[0], size[1], size[1] + 1)
            if isinstance(size, tuple)
            else number(flow, 1 if size is None else size)
            for size in (1, *layout.sizes)
        ]
        return Stacked(filled(flow, np.zeros(1, layout.dtype), shape), number(flow, 0))
