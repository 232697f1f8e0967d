"""roi_align: each box's area, averaged over a grid of bins."""

import numpy as np

from trtx import Array, Draw, Net, Tensor, TensorType, Unsupported, converter, trt
from trtx.ext import NO_LARGER, Jumps
from trtx_image._sampling import sample
from trtx_image._sizes import check_positive, check_rank, clamp, require_equal, scalar

_UNSHARED = "RoisNum must share all the boxes out between the images"


def _check(x: Array | Tensor, rois: Array | Tensor, bins: list[int], spatial_scale: float) -> None:
    check_rank(x.ndim, 4)
    check_positive("pooled_height and pooled_width", bins, 2)
    if rois.ndim != 2 or rois.shape[1] not in (4, -1):
        raise ValueError(f"ROIs must have the shape [boxes, 4], not {list(rois.shape)}")
    if not spatial_scale > 0:
        raise ValueError(f"spatial_scale must be positive, not {spatial_scale}")


def _bin_weights(start: Array, length: Array, bins: int, samples: int, size: int) -> Array:
    """What each pixel along one axis adds to each bin, as [bins, size]."""
    samples = samples if samples > 0 else max(int(np.ceil(length / np.float32(bins))), 0)
    within = (np.arange(samples, dtype=np.float32) + 0.5) / np.float32(samples)
    places = start + length / np.float32(bins) * (np.arange(bins, dtype=np.float32)[:, None] + within)
    shares = np.maximum(1 - np.abs(np.clip(places, 0, size - 1)[..., None].astype(np.float64) - np.arange(size)), 0)
    weights: Array = (shares * ((places >= -1) & (places <= size))[..., None]).sum(1) / max(samples, 1)
    return weights


def images_of(boxes: int, rois_num: Array | None, images: int) -> Array:
    """The image of each box."""
    counts = np.array([boxes]) if rois_num is None else rois_num.ravel()
    if len(counts) != images or counts.sum() != boxes or ((counts < 0) | (counts > boxes)).any():
        raise ValueError(f"{_UNSHARED}, but is {counts.tolist()} for {boxes} boxes and {images} images")
    return np.arange(images).repeat(counts)


def roi_align_reference(
    x: Array,
    rois: Array,
    rois_num: Array | None = None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Array:
    _check(x, rois, [pooled_height, pooled_width], spatial_scale)
    corners = rois.astype(np.float32) * np.float32(spatial_scale) - np.float32(0.5 * aligned)
    lengths = corners[:, 2:] - corners[:, :2]
    lengths = lengths if aligned else np.maximum(lengths, 1)
    out = np.empty((len(rois), x.shape[1], pooled_height, pooled_width), x.dtype)
    for box, image in enumerate(images_of(len(rois), rois_num, len(x))):
        rows = _bin_weights(corners[box, 1], lengths[box, 1], pooled_height, sampling_ratio, x.shape[2])
        columns = _bin_weights(corners[box, 0], lengths[box, 0], pooled_width, sampling_ratio, x.shape[3])
        ys, xs = np.flatnonzero(rows.any(0)), np.flatnonzero(columns.any(0))
        unsampled = sampling_ratio < 1 and lengths[box].min() <= 0  # Paddle's average of no samples is 0 / 0
        out[box] = np.nan if unsampled else rows[:, ys] @ x[image][:, ys[:, None], xs] @ columns[:, xs].T
    return out


def _infer(x: TensorType, rois: TensorType, *_: object, pooled_height: int, pooled_width: int) -> TensorType:
    return TensorType(x.dtype, (rois.shape[0], x.shape[1], pooled_height, pooled_width))


def _examples(draw: Draw) -> dict[str, object]:
    counts = [draw.integer(0, 2) for _ in range(draw.integer(0, 2))] + [draw.integer(1, 3)]
    # The odd fractions keep every sample off the lines beyond which it counts as zero.
    corners = np.array([[draw.integer(-3, 9) + 0.0371 for _ in "xy"] for _ in range(sum(counts))])
    lengths = np.array([[draw.integer(1, 9) - 0.0113 for _ in "xy"] for _ in range(sum(counts))])
    return {
        "x": draw.tensor([len(counts), draw.size(1, 3), draw.size(1, 9), draw.size(1, 9)], low=-1, high=1),
        "rois": np.hstack([corners, corners + lengths]).astype(np.float32),
        "rois_num": np.array(counts, np.int32),
        "pooled_height": draw.integer(1, 3),
        "pooled_width": draw.integer(1, 3),
        "spatial_scale": draw.choice(1.0, 0.5, 0.25),
        "sampling_ratio": draw.choice(2, 1, 3, 0, -1),
        "aligned": draw.boolean(),
    }


@converter(
    "roi_align",
    reference=roi_align_reference,
    slots={"rois": "ROIs"},
    wide=("ROIs",),
    infer=_infer,
    examples=_examples,
    limits="With a sampling_ratio below 1 it runs as a CUDA kernel, not as layers.",
    traits=[NO_LARGER, Jumps(only=("ROIs",))],  # a box decides the number of samples, and which are outside
)
def roi_align(
    net: Net,
    x: Tensor,
    rois: Tensor,
    rois_num: Tensor | None = None,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Tensor:
    _check(x, rois, [pooled_height, pooled_width], spatial_scale)
    boxes, channels = rois.size(0), x.size(1)
    require_equal(x.size(0), 1 if rois_num is None else rois_num.size(0), "RoisNum must have a count for each image")
    if sampling_ratio < 1:
        raise Unsupported("with a sampling_ratio below 1, the boxes decide the number of samples")
    corners = rois.to(np.float32) * spatial_scale - 0.5 * aligned
    grid = [pooled_height, pooled_width, sampling_ratio, sampling_ratio]
    row, column, down, across = np.indices(grid).reshape(4, -1)
    places = []
    for axis, (bins, within) in enumerate([(row, down), (column, across)]):
        start = corners.slice(1, 1 - axis, 1)
        length = corners.slice(1, 3 - axis, 1) - start
        length = length if aligned else net.maximum(length, 1.0)
        place = start + length / grid[axis] * (bins + (within + 0.5) / sampling_ratio)
        size = scalar(net, x.size(2 + axis), np.float32)
        # Up to a pixel beyond the edge counts as on it.
        places.append(net.where((place < -1) | (place > size), -2.0, clamp(place, 0.0, size - 1)))
    images = net.full([boxes], 0, np.int32) if rois_num is None else _images(net, rois_num, rois)
    samples = sample(net, x, images, places).reshape([boxes, pooled_height, pooled_width, sampling_ratio**2, channels])
    return net.reduce(samples, trt.ReduceOperation.AVG, [3]).moveaxis(3, 1)


def _images(net: Net, counts: Tensor, rois: Tensor) -> Tensor:
    """The image of each box: the number of images whose boxes all come before it."""
    boxes = rois.size(0)
    if counts.value is None:
        total = net.reduce(counts.to(np.int64), trt.ReduceOperation.SUM, [0])
        net.check((counts > -1) & (counts < boxes + 1) & net.equal(total, boxes), _UNSHARED)
    else:
        net.require(bool((counts.value >= 0).all()) and net.equal(boxes, counts.value.sum()), _UNSHARED)
    order = net.arange(counts.size(0), np.int32)
    ends = net.reduce(net.where(order > order.unsqueeze(1), 0, counts.to(np.int32)), trt.ReduceOperation.SUM, [1])
    passed = ends < net.arange(rois.size(0), np.int32).unsqueeze(1) + 1
    images = net.reduce(passed.to(np.int32), trt.ReduceOperation.SUM, [1])
    return net.minimum(images, scalar(net, counts.size(0) - 1, np.int32))
