"""Ops on the patches that a convolution would see: unfold, fold, and deformable convolution."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from trtx import Array, Converter, Draw, Net, Size, Tensor, converter, trt
from trtx.ext import Apart, Magnitude, Moves, Peak
from trtx_image._sampling import sample, sample_reference
from trtx_image._sizes import along, check_positive, check_rank, clamp, require, require_equal


def _counts(
    sizes: Sequence[Size], kernel: Sequence[int], strides: Sequence[int], pads: Sequence[int], dilations: Sequence[int]
) -> list[Any]:
    """The number of patches along each axis. `pads` are top, left, bottom and right."""
    for name, values in {"the kernel's sizes": kernel, "strides": strides, "dilations": dilations}.items():
        check_positive(name, values, 2)
    if len(pads) != 4:
        raise ValueError("paddings has the wrong length")
    rooms = [sizes[i] + (pads[i] + pads[i + 2] - dilations[i] * (kernel[i] - 1) - 1) for i in range(2)]
    for room in rooms:
        require(room > -1, "the kernel is larger than the padded input")
    return [room // stride + 1 for room, stride in zip(rooms, strides, strict=True)]


def unfold_reference(
    x: Array, *, kernel_sizes: Sequence[int], strides: Sequence[int], paddings: Sequence[int], dilations: Sequence[int]
) -> Array:
    check_rank(x.ndim, 4)
    rows, columns = _counts(x.shape[2:], kernel_sizes, strides, paddings, dilations)
    padded = np.pad(x, [(0, 0), (0, 0), paddings[::2], paddings[1::2]])
    taps = [
        padded[..., i * dilations[0] :: strides[0], j * dilations[1] :: strides[1]][..., :rows, :columns]
        for i, j in np.ndindex(*kernel_sizes)
    ]
    return np.stack(taps, 2).reshape(len(x), x.shape[1] * len(taps), rows * columns)


def _unfold_examples(draw: Draw) -> dict[str, object]:
    kernel, strides, dilations = ([draw.integer(1, 3), draw.integer(1, 3)] for _ in range(3))
    sizes = [draw.size(dilation * (k - 1) + 1, 9) for k, dilation in zip(kernel, dilations, strict=True)]
    x = draw.tensor([draw.size(1, 2), draw.size(1, 3), *sizes])
    paddings = [draw.integer(0, 2) for _ in range(4)]
    return {"x": x, "kernel_sizes": kernel, "strides": strides, "paddings": paddings, "dilations": dilations}


@converter(
    "unfold",
    reference=unfold_reference,
    outputs=("Y",),
    examples=_unfold_examples,
    traits=[Moves(), Apart.first_axis("X")],
)
def unfold(
    net: Net,
    x: Tensor,
    *,
    kernel_sizes: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> Tensor:
    check_rank(x.ndim, 4)
    counts = _counts(x.sizes[2:], kernel_sizes, strides, paddings, dilations)
    y = x
    for i in (1, 0):
        places = net.arange(counts[i]) * strides[i] + (np.arange(kernel_sizes[i])[:, None] * dilations[i] - paddings[i])
        inside = clamp(places, 0, x.size(2 + i) - 1)
        y = net.gather(y, inside.to(np.int32), 2 + i)
        if any(paddings[i::2]):
            y = net.where(along(net.equal(places, inside), 2 + i, y.ndim), y, 0)
    taps = kernel_sizes[0] * kernel_sizes[1]
    return y.transpose([0, 1, 2, 4, 3, 5]).reshape([x.size(0), x.size(1) * taps, counts[0] * counts[1]])


def _folded_sizes(
    sizes: Sequence[Size], output_sizes: Sequence[int], kernel: Sequence[int], *window: Sequence[int]
) -> list[Any]:
    """The sizes of X as [batch, channels, the kernel's two, the patches' two]."""
    check_rank(len(sizes), 3)
    check_positive("output_sizes", output_sizes, 2)
    counts, taps = _counts(output_sizes, kernel, *window), math.prod(kernel)
    require_equal(sizes[1] % taps, 0, "the size of the kernel must divide that of the second axis")
    require_equal(sizes[2], math.prod(counts), f"the last axis must hold {math.prod(counts)} patches")
    return [sizes[0], sizes[1] // taps, *kernel, *counts]


def fold_reference(
    x: Array,
    *,
    output_sizes: Sequence[int],
    kernel_sizes: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> Array:
    patches = x.reshape(_folded_sizes(x.shape, output_sizes, kernel_sizes, strides, paddings, dilations))
    (height, width), (top, left, bottom, right), (rows, columns) = output_sizes, paddings, patches.shape[4:]
    padded = np.zeros([*patches.shape[:2], top + height + bottom, left + width + right])
    for i, j in np.ndindex(*kernel_sizes):
        reached = padded[..., i * dilations[0] :: strides[0], j * dilations[1] :: strides[1]]
        reached[..., :rows, :columns] += patches[:, :, i, j]
    return padded[..., top : top + height, left : left + width].astype(x.dtype)


def _fold_examples(draw: Draw) -> dict[str, object]:
    kernel, strides, dilations = ([draw.integer(1, 3), draw.integer(1, 3)] for _ in range(3))
    sizes = [draw.integer(dilation * (k - 1) + 2, 9) for k, dilation in zip(kernel, dilations, strict=True)]
    paddings, taps = [draw.integer(0, 2), draw.integer(0, 2)] * 2, math.prod(kernel)
    patches = math.prod(_counts(sizes, kernel, strides, paddings, dilations))
    x = draw.tensor([draw.size(1, 2), draw.size(taps, 3 * taps, multiple=taps), patches], low=-4, high=4, step=0.25)
    window = {"kernel_sizes": kernel, "strides": strides, "paddings": paddings, "dilations": dilations}
    return {"x": x, "output_sizes": sizes, **window}


def _sources(size: int, taps: int, count: int, stride: int, padding: int, dilation: int) -> Array:
    """Along one axis, a column for each pixel with the numbers `tap * count + patch` that fall on it, and else -1."""
    patch, rest = np.divmod(np.arange(size) + padding - np.arange(taps)[:, None] * dilation, stride)
    numbers = np.where((rest == 0) & (patch >= 0) & (patch < count), np.arange(taps)[:, None] * count + patch, -1)
    return np.sort(numbers, 0)[-max((numbers >= 0).sum(0).max(), 1) :]


@converter(
    "fold",
    reference=fold_reference,
    outputs=("Y",),
    examples=_fold_examples,
    traits=[Peak(lambda x, *, kernel_sizes: x * math.prod(kernel_sizes)), Apart.first_axis("X")],
)
def fold(
    net: Net,
    x: Tensor,
    *,
    output_sizes: Sequence[int],
    kernel_sizes: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> Tensor:
    sizes = _folded_sizes(x.sizes, output_sizes, kernel_sizes, strides, paddings, dilations)
    y = x.to(np.float32).reshape(sizes).transpose([0, 1, 2, 4, 3, 5])
    y = y.reshape([*sizes[:2], sizes[2] * sizes[4], sizes[3] * sizes[5]])
    for i in (1, 0):
        sources = _sources(output_sizes[i], kernel_sizes[i], sizes[4 + i], strides[i], paddings[i], dilations[i])
        terms = net.gather(y, np.maximum(sources, 0), 2 + i)
        terms = net.where(along(net.constant(sources >= 0), 2 + i, terms.ndim), terms, 0)
        y = net.reduce(terms, trt.ReduceOperation.SUM, [2 + i])
    return y


def _deformable_counts(
    shapes: Sequence[Sequence[Size] | None],
    kernel: Sequence[int],
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
    groups: int,
    deformable_groups: int,
) -> list[Any]:
    """The output's height and width, once the shapes of Input, Offset, Filter and Mask are found to agree."""
    x, offset, weight, mask = shapes
    assert x is not None
    assert weight is not None
    check_positive("groups and deformable_groups", [groups, deformable_groups], 2)
    require_equal(x[1], weight[1] * groups, "Input's channels must be groups times those of Filter")
    require_equal(weight[0] % groups, 0, "groups must divide the number of filters")
    require_equal(x[1] % deformable_groups, 0, "deformable_groups must divide Input's channels")
    counts = _counts(x[2:], kernel, strides, [*paddings, *paddings], dilations)
    taps = deformable_groups * kernel[0] * kernel[1]
    for name, shape, channels in [("Offset", offset, 2 * taps), ("Mask", mask, taps)]:
        if shape is not None:
            check_rank(len(shape), 4)
            for have, want in zip(shape, [x[0], channels, *counts], strict=True):
                require_equal(have, want, f"{name} must have {channels} channels, and else the output's sizes")
    return counts


def deformable_conv_reference(
    input: Array,
    offset: Array,
    filter: Array,
    mask: Array | None = None,
    *,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
    deformable_groups: int = 1,
    im2col_step: int = 64,
) -> Array:
    check_rank(input.ndim, 4)
    check_rank(filter.ndim, 4)
    counts = _deformable_counts(
        [input.shape, offset.shape, filter.shape, None if mask is None else mask.shape],
        filter.shape[2:],
        strides=strides,
        paddings=paddings,
        dilations=dilations,
        groups=groups,
        deformable_groups=deformable_groups,
    )
    batch, images, area = len(input), len(input) * deformable_groups, counts[0] * counts[1]
    if not batch:
        return np.empty((0, len(filter), *counts), input.dtype)
    grid = np.indices([*filter.shape[2:], *counts]).reshape(4, -1)
    shifts = offset.reshape(images, -1, 2, area)
    places = [
        (grid[i] * dilations[i] + grid[2 + i] * strides[i] - paddings[i]).astype(offset.dtype)
        + shifts[:, :, i].reshape(images, -1)
        for i in range(2)
    ]
    samples = sample_reference(input.reshape(images, -1, *input.shape[2:]), np.arange(images), places)
    samples = samples if mask is None else samples * mask.reshape(images, -1, 1)
    columns = samples.transpose(0, 2, 1).reshape(batch, groups, -1, area)
    out: Array = filter.reshape(groups, len(filter) // groups, -1) @ columns
    return out.reshape(batch, len(filter), *counts).astype(input.dtype)


def _deformable_examples(draw: Draw, *, masked: bool) -> dict[str, object]:
    kernel, strides, dilations = ([draw.integer(1, high), draw.integer(1, high)] for high in (3, 2, 2))
    paddings = [draw.integer(0, 2), draw.integer(0, 2)]
    sizes = [draw.integer(dilation * (k - 1) + 1, 7) for k, dilation in zip(kernel, dilations, strict=True)]
    counts = _counts(sizes, kernel, strides, paddings * 2, dilations)
    batch, groups, deformable_groups = draw.size(1, 3), draw.integer(1, 2), draw.integer(1, 2)
    width, taps = deformable_groups * draw.integer(1, 2), deformable_groups * kernel[0] * kernel[1]
    return {
        "input": draw.tensor([batch, groups * width, *sizes], low=-1, high=1),
        "offset": draw.tensor([batch, 2 * taps, *counts], low=-3, high=3),
        "filter": draw.weight([groups * deformable_groups * draw.integer(1, 2), width, *kernel], low=-0.5, high=0.5),
        **({"mask": draw.tensor([batch, taps, *counts], low=0, high=1)} if masked else {}),
        "strides": strides,
        "paddings": paddings,
        "dilations": dilations,
        "groups": groups,
        "deformable_groups": deformable_groups,
        "im2col_step": 1,
    }


def _deformable_conv(
    net: Net, x: Tensor, offset: Tensor, weight: Tensor, mask: Tensor | None = None, *, im2col_step: int, **attrs: Any
) -> Tensor:
    check_rank(x.ndim, 4)
    check_rank(weight.ndim, 4)
    filters, width, *kernel = (weight.fixed(axis, "the filter's shape") for axis in range(4))
    shapes = [x.sizes, offset.sizes, weight.sizes, None if mask is None else mask.sizes]
    rows, columns = _deformable_counts(shapes, kernel, **attrs)
    batch, groups, taps = x.size(0), attrs["groups"], kernel[0] * kernel[1]
    images, points = batch * attrs["deformable_groups"], rows * columns * taps
    shifts = offset.reshape([images, taps, 2, rows, columns])
    places = []
    for i, (tap, count) in enumerate(zip(np.indices(kernel).reshape(2, taps, 1, 1), (rows, columns), strict=True)):
        starts = along(net.arange(count) * attrs["strides"][i] - attrs["paddings"][i], i, 2)
        regular = (starts + tap * attrs["dilations"][i]).to(np.float32)
        places.append((regular + net.gather(shifts, i, 2).to(np.float32)).reshape([images, points]))
    parts = x.reshape([images, width * groups // attrs["deformable_groups"], *x.sizes[2:]])
    samples = sample(net, parts, net.arange(images, np.int32), places)
    samples = samples if mask is None else samples * mask.reshape([images, points, 1])
    patches = samples.transpose([0, 2, 1]).reshape([batch, groups, width * taps, rows * columns])
    out = weight.reshape([groups, filters // groups, width * taps]) @ patches
    return out.reshape([batch, filters, rows, columns])


def _deformable_peak(x: float, offset: float, filter: Magnitude, mask: float | None) -> float | None:
    """It covers the masked samples too, which are computed on the way."""
    terms = filter.type.shape[1:]
    return None if -1 in terms else x * (1 if mask is None else mask) * max(filter * math.prod(terms), 1)


def _deformable_op(op: str, *, masked: bool) -> Converter:
    return converter(
        op,
        reference=deformable_conv_reference,
        outputs=("Output",),
        numerics="heavy",
        examples=partial(_deformable_examples, masked=masked),
        limits="The filter's shape must be fixed.",
        traits=[Peak(_deformable_peak), Apart.first_axis("Input", "Offset", "Mask")],
    )(_deformable_conv)


CONVERTERS = [
    unfold,
    fold,
    _deformable_op("deformable_conv", masked=True),
    _deformable_op("deformable_conv_v1", masked=False),
]
