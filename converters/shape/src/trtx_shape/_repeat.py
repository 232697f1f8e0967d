"""Ops that broadcast or repeat a tensor."""

from collections.abc import Sequence

import numpy as np

from trtx import Array, Draw, Net, Size, Tensor, converter, trt
from trtx.ext import Apart, Moves
from trtx_shape._arguments import any_spelling, any_type, integers, number_type


def _repeats(*sizes: str) -> Apart:
    """Along an axis that keeps its size, nothing is repeated."""
    return Apart.but(lambda *inputs: (), sizes=sizes)


def _check_rank(x: Array | Tensor, sizes: Sequence[object]) -> None:
    if len(sizes) < x.ndim:
        raise ValueError(f"a tensor of rank {x.ndim} cannot be expanded to rank {len(sizes)}")


def expand_v2_reference(
    x: Array, shape_tensor: Array | None = None, shape_list: list[Array] | None = None, *, shape: Sequence[int] = ()
) -> Array:
    sizes = integers(shape, shape_tensor, shape_list)
    _check_rank(x, sizes)
    own = [1] * (len(sizes) - x.ndim) + list(x.shape)
    return np.broadcast_to(x, [have if want == -1 else want for have, want in zip(own, sizes, strict=True)]).copy()


def _expand_v2_examples(draw: Draw) -> dict[str, object]:
    shape, wanted = [], [draw.integer(1, 3) for _ in range(draw.integer(0, 2))]
    for _ in range(draw.integer(0, 3)):
        size = draw.choice(-1, 1, 2, 5)
        shape.append(draw.size() if size == -1 else draw.choice(1, size))
        wanted.append(size)
    return {
        "x": draw.tensor(shape, any_type(draw)),
        **any_spelling(draw, wanted, "shape", "shape_tensor", "shape_list"),
    }


@converter(
    "expand_v2",
    reference=expand_v2_reference,
    slots={"shape_list": "expand_shapes_tensor"},
    examples=_expand_v2_examples,
    traits=[Moves(keeps_all=True), _repeats("Shape", "expand_shapes_tensor")],
)
def expand_v2(
    net: Net,
    x: Tensor,
    shape_tensor: Tensor | None = None,
    shape_list: list[Tensor] | None = None,
    *,
    shape: Sequence[int],
) -> Tensor:
    def kept(have: Size, want: Size) -> Size:
        if isinstance(want, Tensor):
            return net.where(want < 0, have, want)
        return have if want == -1 else want

    sizes = integers(shape, shape_tensor, shape_list)
    _check_rank(x, sizes)
    return x.expand(list(map(kept, [1] * (len(sizes) - x.ndim) + x.sizes, sizes)))


def expand_as_reference(x: Array, y: Array | None = None, *, target_shape: Sequence[int] = ()) -> Array:
    return expand_v2_reference(x, shape=target_shape if y is None else y.shape)


def _expand_as_examples(draw: Draw) -> dict[str, object]:
    wanted, dtype = draw.shape(), any_type(draw)
    shape = [size if draw.boolean() else 1 for size in wanted[draw.integer(0, len(wanted)) :]]
    return {"x": draw.tensor(shape, dtype), "y": draw.tensor(wanted, dtype), "target_shape": [-1] * len(wanted)}


@converter("expand_as_v2", reference=expand_as_reference, examples=_expand_as_examples, traits=[Moves(), _repeats("Y")])
def expand_as_v2(net: Net, x: Tensor, y: Tensor | None = None, *, target_shape: Sequence[int]) -> Tensor:
    result: Tensor = expand_v2(net, x, shape=target_shape if y is None else y.sizes)
    return result


def _tiled_reference(x: Array, times: Sequence[int]) -> Array:
    if min(times, default=1) < 1:
        raise ValueError(f"the numbers of repeats {list(times)} must be positive")
    return np.tile(x, times)


def _tiled(net: Net, x: Tensor, times: Sequence[Size]) -> Tensor:
    for count in times:
        net.require(count > 0, "the numbers of repeats must be positive")
    may_be_empty, x = 0 in x.min_shape, x.unsqueeze(*range(len(times) - x.ndim))
    times = [*[1] * (x.ndim - len(times)), *times]
    sizes = [size if count == 1 else size * count for size, count in zip(x.sizes, times, strict=True)]
    if all(1 in pair for pair in zip(x.shape, times, strict=True)):
        return x.expand(sizes)
    if may_be_empty:  # TensorRT-RTX 1.6 would divide by that size to wrap around, which ends the process
        for axis in [axis for axis, count in enumerate(times) if count != 1]:
            before, (size, *after) = x.sizes[:axis], x.sizes[axis:]
            copies = x.unsqueeze(axis).expand([*before, times[axis], size, *after])
            x = copies.reshape([*before, sizes[axis], *after])
        return x
    layer = net.raw.add_slice(x.raw, [0] * x.ndim, [1] * x.ndim, [1] * x.ndim)
    return net.layer(layer, mode=trt.SampleMode.WRAP, shape=(2, sizes))


def _tile_examples(draw: Draw) -> dict[str, object]:
    times = [draw.integer(1, 3) for _ in range(draw.integer(0, 4))]
    spelling = any_spelling(draw, times, "repeat_times", "times", "times_list")
    return {"x": draw.tensor(draw.shape(0, 3), any_type(draw)), **spelling}


def tile_reference(
    x: Array, times: Array | None = None, times_list: list[Array] | None = None, *, repeat_times: Sequence[int] = ()
) -> Array:
    return _tiled_reference(x, integers(repeat_times, times, times_list))


@converter(
    "tile",
    reference=tile_reference,
    slots={"times": "RepeatTimes", "times_list": "repeat_times_tensor"},
    examples=_tile_examples,
    traits=[Moves(keeps_all=True), _repeats("RepeatTimes", "repeat_times_tensor")],
)
def tile(
    net: Net,
    x: Tensor,
    times: Tensor | None = None,
    times_list: list[Tensor] | None = None,
    *,
    repeat_times: Sequence[int],
) -> Tensor:
    return _tiled(net, x, integers(repeat_times, times, times_list))


def expand_reference(
    x: Array, times: Array | None = None, times_list: list[Array] | None = None, *, expand_times: Sequence[int] = ()
) -> Array:
    return _tiled_reference(x, integers(expand_times, times, times_list))


def _expand_examples(draw: Draw) -> dict[str, object]:
    shape = draw.shape(1, 3)
    spelling = any_spelling(draw, [draw.integer(1, 3) for _ in shape], "expand_times", "times", "times_list")
    return {"x": draw.tensor(shape, any_type(draw)), **spelling}


@converter(
    "expand",
    reference=expand_reference,
    slots={"times": "ExpandTimes", "times_list": "expand_times_tensor"},
    examples=_expand_examples,
    traits=[Moves(keeps_all=True), _repeats("ExpandTimes", "expand_times_tensor")],
)
def expand(
    net: Net,
    x: Tensor,
    times: Tensor | None = None,
    times_list: list[Tensor] | None = None,
    *,
    expand_times: Sequence[int],
) -> Tensor:
    return _tiled(net, x, integers(expand_times, times, times_list))


def _check_vectors(tensors: Sequence[Array | Tensor]) -> None:
    if any(tensor.ndim > 1 for tensor in tensors):
        raise ValueError("each input must be 0-d or 1-d")


def meshgrid_reference(x: list[Array]) -> list[Array]:
    _check_vectors(x)
    return list(np.meshgrid(*x, indexing="ij"))


def _meshgrid_examples(draw: Draw) -> dict[str, object]:
    dtype = number_type(draw)
    return {"x": [draw.tensor(draw.shape(0, 1), dtype) for _ in range(draw.integer(2, 4))]}


@converter("meshgrid", reference=meshgrid_reference, examples=_meshgrid_examples, traits=[Moves(keeps_all=True)])
def meshgrid(net: Net, x: list[Tensor]) -> list[Tensor]:
    _check_vectors(x)
    sizes = [line.size(0) if line.ndim else 1 for line in x]
    return [
        line.reshape([size if axis == own else 1 for axis, size in enumerate(sizes)]).expand(sizes)
        for own, line in enumerate(x)
    ]


CONVERTERS = [expand_v2, expand_as_v2, tile, expand, meshgrid]
