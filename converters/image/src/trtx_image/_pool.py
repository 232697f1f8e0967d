"""pool2d, pool3d, and max pooling that also gives positions."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from trtx import Array, Converter, Draw, Net, Size, Tensor, converter
from trtx.ext import NO_LARGER, Apart, Carries, Computes, Jumps
from trtx_image._forms import pool_form
from trtx_image._pool_layers import pool, positions_of_maxima
from trtx_image._sizes import channels_last, check_rank
from trtx_image._windows import Windows, adaptive_windows, pool_windows

_AVERAGE_CARRIES = Carries(
    keeps_all=lambda *inputs, adaptive, global_pooling: adaptive or global_pooling,
    when=lambda *inputs, pooling_type: pooling_type == "avg",
)


def _lowest(x: Array) -> Any:
    """What a maximum starts from."""
    return x.dtype.type(max(np.finfo(x.dtype).min, np.finfo(np.float32).min))


def _pooled(x: Array, windows: Sequence[Windows], kind: str, exclusive: bool) -> Array:
    """A maximum skips NaN, as in Paddle's default predictor. Without oneDNN, NaN's place in the window counts."""
    lowest = _lowest(x)
    result = np.fmax(x, lowest) if kind == "max" else x.astype(np.float64)
    divisors = []
    for index, axis in enumerate(windows, 2):
        start, end, padded = axis.bounds()
        lines = np.moveaxis(result, index, 0)
        parts = [lines[low : max(low, high)] for low, high in zip(start, end, strict=True)]
        result = np.stack([part.max(0, initial=lowest) if kind == "max" else part.sum(0) for part in parts], index)
        divisors.append(end - start if exclusive else padded)
    return result if kind == "max" else (result / reduce(np.multiply.outer, divisors)).astype(x.dtype)


def _pool_examples(rank: int, draw: Draw) -> dict[str, object]:
    kind, last = draw.choice("max", "avg"), draw.boolean()
    form = draw.choice("EXPLICIT", "EXPLICIT", "SAME", "VALID", "global", "adaptive")
    ksize = [draw.integer(1, 4) for _ in range(rank)]
    strides = [draw.integer(1, 3) for _ in range(rank)]
    attrs: dict[str, object] = {"pooling_type": kind, "ksize": ksize, "exclusive": draw.boolean()}
    smallest = [1] * rank
    if form == "global":
        attrs["global_pooling"] = True
    elif form == "adaptive":
        attrs |= {"adaptive": True, "pooling_type": "avg"}
    else:
        # No window may be empty: its average is 0 / 0.
        ceil = all(stride <= k for stride, k in zip(strides, ksize, strict=True)) and draw.boolean()
        attrs |= {"strides": strides, "ceil_mode": ceil, "padding_algorithm": form}
        if form == "EXPLICIT":
            most = [k - stride if ceil else k - 1 for stride, k in zip(strides, ksize, strict=True)]
            attrs["paddings"] = [draw.integer(0, pad) for pad in (np.repeat(most, draw.integer(1, 2)).tolist())]
        if form != "SAME":
            smallest = [max(k - stride + 1, 1) for stride, k in zip(strides, ksize, strict=True)]
    sizes, batch, channels = [draw.size(low, 9) for low in smallest], draw.size(1, 2), draw.size(1, 3)
    shape = [batch, *sizes, channels] if last else [batch, channels, *sizes]
    layout = "DHW"[-rank:]
    return {"x": draw.tensor(shape, low=-4, high=4), "data_format": f"N{layout}C" if last else f"NC{layout}", **attrs}


def _pool_op(rank: int) -> Converter:
    def reference(
        x: Array,
        ksize_tensor: list[Array] | None = None,
        *,
        pooling_type: str,
        ksize: Sequence[int] = (),
        strides: Sequence[int] = (1,) * rank,
        paddings: Sequence[int] = (0,) * rank,
        padding_algorithm: str = "EXPLICIT",
        ceil_mode: bool = False,
        exclusive: bool = True,
        global_pooling: bool = False,
        adaptive: bool = False,
        data_format: str = "NCHW" if rank == 2 else "NCDHW",
    ) -> Array:
        check_rank(x.ndim, rank + 2)
        channels = -1 if channels_last(data_format) else 1
        x = np.moveaxis(x, channels, 1)
        windows = pool_windows(
            x.shape[2:],
            [int(k) for part in ksize_tensor for k in part.flat] if ksize_tensor else ksize,
            pooling_type=pooling_type,
            strides=strides,
            paddings=paddings,
            padding_algorithm=padding_algorithm,
            ceil_mode=ceil_mode,
            global_pooling=global_pooling,
            adaptive=adaptive,
        )
        return np.moveaxis(_pooled(x, windows, pooling_type, exclusive), 1, channels)

    @converter(
        f"pool{rank}d",
        reference=reference,
        examples=partial(_pool_examples, rank),
        traits=[_AVERAGE_CARRIES, NO_LARGER, Computes(pool_form), Apart.first_axis("X")],
    )
    def convert(
        net: Net,
        x: Tensor,
        ksize_tensor: list[Tensor] | None = None,
        *,
        ksize: Sequence[Size],
        exclusive: bool,
        data_format: str,
        **attrs: Any,
    ) -> Tensor:
        check_rank(x.ndim, rank + 2)
        channels = -1 if channels_last(data_format) else 1
        x = x.moveaxis(channels, 1)
        ksize = [k for part in ksize_tensor for k in part.items()] if ksize_tensor else ksize
        windows = pool_windows(x.sizes[2:], ksize, **attrs)
        same = attrs["padding_algorithm"] == "SAME" and not (attrs["adaptive"] or attrs["global_pooling"])
        return pool(net, x, windows, attrs["pooling_type"], exclusive=exclusive, same=same).moveaxis(1, channels)

    return convert


def _indexed_windows(sizes: Sequence[Size], *, ksize: Sequence[int], adaptive: bool, **attrs: Any) -> list[Windows]:
    if adaptive and not attrs["global_pooling"]:
        return adaptive_windows(sizes, ksize)
    if adaptive:
        return adaptive_windows(sizes, sizes)
    return pool_windows(sizes, ksize, pooling_type="max", **attrs)


def _first_maxima(x: Array, windows: Sequence[Windows]) -> Array:
    positions = np.arange(math.prod(x.shape[2:]), dtype=np.int32).reshape(x.shape[2:])
    bounds = [axis.bounds() for axis in windows]
    counts = [len(axis.start) for axis in bounds]
    mask = np.full((*x.shape[:2], *counts), -1, np.int32)
    for at in np.ndindex(*counts):
        window = [slice(axis.start[i], max(axis.end[i], 0)) for axis, i in zip(bounds, at, strict=True)]
        if (members := positions[tuple(window)].ravel()).size:
            values = np.fmax(x.reshape(*x.shape[:2], positions.size)[..., members], _lowest(x))
            mask[(..., *at)] = np.where(values.max(-1) > _lowest(x), members[values.argmax(-1)], -1)
    return mask


def _indexed_examples(rank: int, draw: Draw) -> dict[str, object]:
    form = draw.choice("adaptive", "sliding", "global_pooling")
    ksize = [draw.integer(1, 3) for _ in range(rank)]
    attrs: dict[str, object] = {form: True}
    if form == "sliding":
        attrs = {"strides": [draw.integer(1, 3) for _ in ksize], "paddings": [draw.integer(0, k - 1) for k in ksize]}
    shape = [draw.size(1, 2), draw.size(1, 3), *(draw.size(k if form == "sliding" else 1, 7) for k in ksize)]
    return {"x": draw.tensor(shape, low=-4, high=4, step=0.25), "ksize": ksize, **attrs}


def _indexed_op(rank: int) -> Converter:
    def reference(
        x: Array,
        *,
        ksize: Sequence[int],
        strides: Sequence[int] = (1,) * rank,
        paddings: Sequence[int] = (0,) * rank,
        ceil_mode: bool = False,
        global_pooling: bool = False,
        adaptive: bool = False,
    ) -> tuple[Array, Array]:
        check_rank(x.ndim, rank + 2)
        attrs = {"strides": strides, "paddings": paddings, "ceil_mode": ceil_mode, "global_pooling": global_pooling}
        windows = _indexed_windows(x.shape[2:], ksize=ksize, adaptive=adaptive, **attrs)
        return _pooled(x, windows, "max", True), _first_maxima(x, windows)

    op = f"max_pool{rank}d_with_index"

    @converter(
        op,
        reference=reference,
        outputs=("Out", "Mask"),
        examples=partial(_indexed_examples, rank),
        traits=[Jumps(), NO_LARGER, Apart.first_axis("X")],
    )
    def convert(net: Net, x: Tensor, **attrs: Any) -> tuple[Tensor, Tensor]:
        check_rank(x.ndim, rank + 2)
        windows = _indexed_windows(x.sizes[2:], **attrs)
        return pool(net, x, windows, "max", exclusive=True), positions_of_maxima(net, x, windows)

    return convert


CONVERTERS = [_pool_op(2), _pool_op(3), _indexed_op(2), _indexed_op(3)]
