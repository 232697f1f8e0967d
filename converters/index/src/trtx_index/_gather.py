"""Ops that read the elements that a tensor of indices names."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trtx import Array, Converter, Draw, Net, Tensor, TensorType, converter, trt
from trtx.ext import Apart, Counts, Moves, forms
from trtx_index._arguments import any_type, example_index, from_front, number_type
from trtx_index._positions import along, as_list, as_rows, check_range, check_ranks, coordinates, from_start, taking


def gather_reference(
    x: Array, index: Array, axis_tensor: Array | None = None, *, axis: int = 0, from_end: bool = True
) -> Array:
    axis = from_front(axis if axis_tensor is None else axis_tensor.item(), x.ndim)
    return np.take(x, check_range(as_list(index), x.shape[axis], from_end=from_end), axis)


def _gather_examples(draw: Draw) -> dict[str, object]:
    shape = draw.shape(1)
    axis = draw.integer(0, len(shape) - 1)
    shape[axis] = draw.size(3)
    index = example_index(draw, draw.choice([draw.size()], [], [draw.size(), 1]), 0, 2)
    spelling: dict[str, object] = {"axis": axis} if draw.boolean() else {"axis_tensor": np.array([axis], np.int32)}
    return {"x": draw.tensor(shape, number_type(draw)), "index": index, **spelling}


def _not_picked(x: TensorType, index: TensorType, axis_tensor: TensorType | None, *, axis: int) -> dict[str, set[int]]:
    given = axis if axis_tensor is None else axis_tensor.value
    return {} if given is None else {"X": set(range(x.ndim)) - {np.asarray(given).item() % x.ndim}, "Index": {0}}


@converter(
    "gather",
    reference=gather_reference,
    examples=_gather_examples,
    limits="An axis given as a tensor must be a constant.",
    traits=[Moves(), Apart(_not_picked)],
)
def gather(
    net: Net, x: Tensor, index: Tensor, axis_tensor: Tensor | None = None, *, axis: int, from_end: bool
) -> Tensor:
    axis = from_front(axis if axis_tensor is None else axis_tensor.constant("the axis").item(), x.ndim)
    return net.gather(x, from_start(as_list(index), x.size(axis), from_end=from_end), axis)


def index_select_reference(x: Array, index: Array, *, dim: int = 0, from_end: bool = True) -> Array:
    return gather_reference(x, index, axis=dim, from_end=from_end)


def _index_select_examples(draw: Draw) -> dict[str, object]:
    shape = draw.shape(1)
    dim = draw.axis(len(shape))
    shape[dim] = draw.size(3)
    return {"x": draw.tensor(shape, number_type(draw)), "index": example_index(draw, [draw.size()], 0, 2), "dim": dim}


@converter(
    "index_select",
    reference=index_select_reference,
    examples=_index_select_examples,
    traits=[Moves(), Apart(lambda x, index, *, dim: _not_picked(x, index, None, axis=dim))],
)
def index_select(net: Net, x: Tensor, index: Tensor, *, dim: int, from_end: bool) -> Tensor:
    result: Tensor = gather(net, x, index, axis=dim, from_end=from_end)
    return result


def gather_nd_reference(x: Array, index: Array, *, from_end: bool = True) -> Array:
    return x[None][coordinates(x, index, from_end=from_end)]


def _gather_nd_examples(draw: Draw) -> dict[str, object]:
    picked = [draw.size(3) for _ in range(draw.integer(1, 3))]
    index = example_index(draw, [*draw.shape(0, 2), len(picked)], 0, 2)
    return {"x": draw.tensor(picked + draw.shape(0, 2), any_type(draw)), "index": index}


@converter(
    "gather_nd",
    reference=gather_nd_reference,
    examples=_gather_nd_examples,
    limits="The last size of the indices must not be dynamic.",
    traits=[Moves()],
)
def gather_nd(net: Net, x: Tensor, index: Tensor, *, from_end: bool) -> Tensor:
    return net.gather(*as_rows(x, index, from_end=from_end), 0)


def take_along_axis_reference(input: Array, index: Array, *, Axis: int, from_end: bool = True) -> Array:
    return input[along(input, index, from_front(Axis, input.ndim), from_end=from_end)]


def _take_along_axis_examples(draw: Draw) -> dict[str, object]:
    shape = draw.shape(1)
    axis, index_shape = draw.integer(0, len(shape) - 1), list(shape)
    shape[axis], index_shape[axis] = draw.size(3), draw.size()
    return {
        "input": draw.tensor(shape, number_type(draw)),
        "index": example_index(draw, index_shape, 0, 2),
        "Axis": axis,
    }


@converter(
    "take_along_axis",
    reference=take_along_axis_reference,
    outputs=("Result",),
    examples=_take_along_axis_examples,
    traits=[Moves()],
)
def take_along_axis(net: Net, x: Tensor, index: Tensor, *, Axis: int, from_end: bool) -> Tensor:
    check_ranks(x, index)
    axis = from_front(Axis, x.ndim)
    return elements(x, from_start(index, x.size(axis), from_end=from_end), axis)


def elements(x: Tensor, index: Tensor, axis: int) -> Tensor:
    """As `take_along_axis`, for indices that are known to lie from 0 to the size."""
    net, sizes = x.net, index.sizes
    sizes[axis] = x.size(axis)
    if sizes != x.sizes:  # the indices may cover only the start of the other axes
        x = x.strided([0] * x.ndim, sizes, [1] * x.ndim)
    return net.layer(net.raw.add_gather_v2(x.raw, index.raw, trt.GatherMode.ELEMENT), axis=x.axis(axis))


def index_sample_reference(x: Array, index: Array) -> Array:
    return take_along_axis_reference(x, index, Axis=1, from_end=False)


def _index_sample_examples(draw: Draw) -> dict[str, object]:
    rows = draw.size()
    x = draw.tensor([rows, draw.size(3)], number_type(draw))
    return {"x": x, "index": example_index(draw, [rows, draw.size()], 0, 2)}


@converter("index_sample", reference=index_sample_reference, examples=_index_sample_examples, traits=[Moves()])
def index_sample(net: Net, x: Tensor, index: Tensor) -> Tensor:
    result: Tensor = take_along_axis(net, x, index, Axis=1, from_end=False)
    return result


def _lookup_table(op: str, *, column: bool) -> Converter:
    """With `column`, the ids have a last axis of size 1, which the embedding replaces."""

    def plain(ids: Any) -> Any:
        if column and ids.shape[-1:] != (1,):
            raise ValueError("the last size of the ids must be 1")
        return ids.squeeze(-1) if column else ids

    def reference(
        w: Array,
        ids: Array,
        *,
        padding_idx: int = -1,
        # The rest say how the table was trained.
        is_sparse: bool = False,
        is_distributed: bool = False,
        is_test: bool = False,
        remote_prefetch: bool = False,
        grad_inplace: bool = False,
        trainer_id: int = 0,
        slot: int = 0,
        entry: str = "none",
        entry_config: str = "",
        table_class: str = "none",
        table_names: Sequence[str] = (),
        epmap: Sequence[str] = (),
        height_sections: Sequence[int] = (),
    ) -> Array:
        ids = plain(ids)
        padding = (ids == padding_idx) & (padding_idx != -1)
        rows = check_range(np.where(padding, 0, ids), len(w), from_end=False)
        return np.where(padding[..., None], w.dtype.type(0), w[rows])

    def examples(draw: Draw) -> dict[str, object]:
        words = draw.integer(1, 6)
        return {
            "w": draw.choice(draw.weight, draw.tensor)([words, draw.integer(1, 5)]),
            "ids": draw.tensor(draw.shape(1, 3) + [1] * column, "int64", low=0, high=words - 1),
            "padding_idx": draw.integer(-1, words - 1),
        }

    def form(w: TensorType, ids: TensorType, *, padding_idx: int) -> forms.Take | None:
        return taking("W", "Ids", 0, w.shape[0], from_end=False) if padding_idx == -1 else None

    @converter(
        op,
        reference=reference,
        examples=examples,
        traits=[Moves(), Counts(form), Apart(lambda w, ids: {"Ids": range(ids.ndim)})],
    )
    def lookup_table(net: Net, w: Tensor, ids: Tensor, *, padding_idx: int) -> Tensor:
        ids = plain(ids)
        if padding_idx == -1:
            return net.gather(w, from_start(ids, w.size(0), from_end=False), 0)
        padding = net.equal(ids, padding_idx)
        rows = from_start(net.where(padding, 0, ids), w.size(0), from_end=False)
        return net.where(padding.unsqueeze(-1), 0, net.gather(w, rows, 0))

    return lookup_table


CONVERTERS = [
    gather,
    index_select,
    gather_nd,
    take_along_axis,
    index_sample,
    _lookup_table("lookup_table", column=True),
    _lookup_table("lookup_table_v2", column=False),
]
