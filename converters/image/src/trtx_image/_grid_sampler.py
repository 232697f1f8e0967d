"""grid_sampler, on images and volumes."""

import math

import numpy as np

from trtx import Array, Draw, Net, Size, Tensor, converter, trt
from trtx.ext import NO_LARGER, Apart, Jumps
from trtx_image._sampling import floor, sample, sample_reference
from trtx_image._sizes import check_rank, clamp, require_equal, scalar


def _check(x: Array | Tensor, grid: Array | Tensor, mode: str, padding_mode: str) -> None:
    check_rank(x.ndim, 4, 5)
    if grid.ndim != x.ndim or grid.shape[-1] not in (x.ndim - 2, -1):
        raise ValueError(f"Grid must have the rank of X, and {x.ndim - 2} coordinates along its last axis")
    if mode not in ("bilinear", "nearest"):
        raise ValueError(f"mode must be bilinear or nearest, not {mode!r}")
    if padding_mode not in ("zeros", "border", "reflection"):
        raise ValueError(f"padding_mode must be zeros, border or reflection, not {padding_mode!r}")


def _place_reference(grid: Array, size: int, padding_mode: str, corners: bool) -> Array:
    margin, span = (0.0, size - 1) if corners else (0.5, size)
    place: Array = (grid + 1) * (span / 2) - margin
    if padding_mode == "reflection" and span:
        folded = np.abs(place + margin) % (2 * span)
        place = np.minimum(folded, 2 * span - folded) - margin
    return place if padding_mode == "zeros" else np.clip(place, 0, size - 1)


def grid_sampler_reference(
    x: Array,
    grid: Array,
    *,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
    paddle3: bool = False,
) -> Array:
    _check(x, grid, mode, padding_mode)
    require_equal(len(x), len(grid), "X and Grid must have one batch size")
    points = grid.reshape(len(grid), math.prod(grid.shape[1:-1]), x.ndim - 2)
    places = []
    for axis, size in enumerate(x.shape[2:]):
        place = _place_reference(points[..., -1 - axis], size, padding_mode, align_corners)
        if mode == "nearest" and paddle3:
            place = np.rint(place)
        elif mode == "nearest":
            if x.ndim == 5:  # in a volume, the bounds are checked before rounding
                place = np.where((place < 0) | (place > size - 1), -1, place)
            place = np.sign(place) * np.floor(np.abs(place, dtype=np.float64) + 0.5)
        places.append(place)
    samples = sample_reference(x, np.arange(len(x)), places)
    return samples.transpose(0, 2, 1).reshape(*x.shape[:2], *grid.shape[1:-1]).astype(x.dtype)


def _place(net: Net, grid: Tensor, size: Size, padding_mode: str, corners: bool) -> Tensor:
    margin, span = 0.0 if corners else 0.5, scalar(net, size - int(corners), np.float32)
    place = (grid + 1) * (span * 0.5) - margin
    if padding_mode == "reflection":
        period, distance = net.maximum(span * 2, 1.0), abs(place + margin)
        folded = distance - floor(distance / period) * period
        place = net.minimum(folded, period - folded) - margin
    return place if padding_mode == "zeros" else clamp(place, 0.0, scalar(net, size - 1, np.float32))


def _nearest(net: Net, place: Tensor, size: Size, *, in_volume: bool, paddle3: bool) -> Tensor:
    """Paddle 2 rounds halves away from zero, and Paddle 3 to even."""
    if paddle3:
        return net.unary(place, trt.UnaryOperation.ROUND)
    outside = (place < 0) | (place > scalar(net, size - 1, np.float32)) if in_volume else place <= -0.5
    return net.where(outside, -1.0, floor((floor(place * 2) + 1) * 0.5))


def _examples(draw: Draw) -> dict[str, object]:
    rank, batch, mode = draw.choice(2, 3), draw.size(1, 2), draw.choice("bilinear", "nearest")
    shape = [batch, *(draw.size(1, 4) for _ in range(rank)), rank]
    return {
        "x": draw.tensor([batch, draw.size(1, 3), *(draw.size(1, 6) for _ in range(rank))], low=-1, high=1),
        # Such coordinates are exact in every precision, so even a tie has one answer.
        "grid": draw.tensor(shape, low=-2.5, high=2.5, step=1 / 32),
        "mode": mode,
        "padding_mode": draw.choice("zeros", "border", "reflection"),
        "align_corners": draw.boolean(),
    }


@converter(
    "grid_sampler",
    reference=grid_sampler_reference,
    outputs=("Output",),
    wide=("Grid",),
    examples=_examples,
    traits=[NO_LARGER, Apart.first_axis("X", "Grid"), Jumps(only=("Grid",))],  # to the nearest pixel
)
def grid_sampler(
    net: Net, x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: bool, paddle3: bool
) -> Tensor:
    _check(x, grid, mode, padding_mode)
    require_equal(x.size(0), grid.size(0), "X and Grid must have one batch size")
    x, grid = x.to(np.float32), grid.to(np.float32)
    if x.ndim == 4 and mode == "bilinear" and padding_mode != "reflection":
        return net.layer(
            net.raw.add_grid_sample(x.raw, grid.raw),
            interpolation_mode=trt.InterpolationMode.LINEAR,
            align_corners=align_corners,
            sample_mode=trt.SampleMode.FILL if padding_mode == "zeros" else trt.SampleMode.CLAMP,
        )
    points = grid.reshape([x.size(0), math.prod(grid.sizes[1:-1]), x.ndim - 2])
    places = []
    for axis, size in enumerate(x.sizes[2:]):
        place = _place(net, net.gather(points, x.ndim - 3 - axis, 2), size, padding_mode, align_corners)
        places.append(
            _nearest(net, place, size, in_volume=x.ndim == 5, paddle3=paddle3) if mode == "nearest" else place
        )
    samples = sample(net, x, net.arange(x.size(0), np.int32), places, whole=mode == "nearest")
    return samples.transpose([0, 2, 1]).reshape([*x.sizes[:2], *grid.sizes[1:-1]])
