"""What pools and interpolations compute, for fusers."""

from collections.abc import Sequence
from typing import Any, Literal

from trtx import TensorType
from trtx.ext import forms, is_float
from trtx_image._resize import Axis, plan_resize
from trtx_image._sizes import channels_last
from trtx_image._windows import pool_windows

_ANY_SIZE = 1 << 20  # stands in for a dynamic size, where the answer does not depend on it


def _image(x: TensorType, layout: str) -> tuple[int, range]:
    """The axis of the channels, and those of the image."""
    return (x.ndim - 1, range(1, x.ndim - 1)) if channels_last(layout) else (1, range(2, x.ndim))


def pool_form(
    x: TensorType,
    ksize_tensor: list[TensorType] | None,
    *,
    ksize: Sequence[int],
    exclusive: bool,
    data_format: str,
    **attrs: Any,
) -> forms.Form | None:
    if not is_float(x.dtype) or any(part.value is None for part in ksize_tensor or ()):
        return None
    ksize = [int(k) for part in ksize_tensor or () if part.value is not None for k in part.value.flat] or ksize
    kind: Literal["max", "mean"] = "max" if attrs["pooling_type"] == "max" else "mean"
    channels, axes = _image(x, data_format)
    if attrs["global_pooling"]:
        return None if attrs["adaptive"] else forms.Reduce("X", kind, tuple(axes))
    if attrs["adaptive"]:
        return _adaptive_mean(x, channels, axes, ksize) if kind == "mean" else None
    sizes = [x.shape[axis] for axis in axes]
    windows: list[Any] = pool_windows([_ANY_SIZE if size < 0 else size for size in sizes], ksize, **attrs)
    # Paddle counts the leading padding at both ends, and nothing beyond that.
    counts_padding = kind == "mean" and not exclusive and any(one.before for one in windows)
    rows = []
    for size, one in zip(sizes, windows, strict=True):
        if size >= 0:
            overhang = (one.count - 1) * one.stride + one.length - one.before - size
            after = max(one.after, overhang)
        elif attrs["padding_algorithm"] == "SAME" and 1 not in (one.stride, one.length):
            return None
        else:
            after = one.after + (one.stride - 1) * one.ceil
            # A window that is too long for the axis overhangs by less than a stride more, and holds an element.
            overhang = max(after, min(after + one.stride - 1, one.length - one.before - 1))
        if max(one.before, overhang) >= one.length or (counts_padding and overhang > one.before):
            return None
        rows.append((one.length, one.stride, 1, one.before, after))
    return forms.Pool("X", kind, channels, forms.Window(*zip(*rows, strict=True)), counts_padding)


def _adaptive_mean(x: TensorType, channels: int, axes: range, counts: Sequence[int]) -> forms.Form | None:
    """A count of -1 keeps its axis as it is."""
    if 1 in counts and set(counts) <= {1, -1}:
        return forms.Reduce("X", "mean", tuple(axis for axis, count in zip(axes, counts, strict=True) if count == 1))
    pairs = [(1, 1) if count == -1 else (x.shape[axis], count) for axis, count in zip(axes, counts, strict=True)]
    if any(size < 1 or size % count for size, count in pairs):
        return None
    lengths, zeros = tuple(size // count for size, count in pairs), (0,) * len(axes)
    return forms.Pool("X", "mean", channels, forms.Window(lengths, lengths, (1,) * len(axes), zeros, zeros))


def resize_form(
    x: TensorType,
    out_size: TensorType | None,
    size_tensor: list[TensorType] | None,
    scale_tensor: TensorType | None,
    *,
    data_layout: str,
    **attrs: Any,
) -> forms.Resize | None:
    scale_tensor = None if size_tensor else scale_tensor
    if not is_float(x.dtype) or (scale_tensor and scale_tensor.value is None):
        return None
    channels, axes = _image(x, data_layout)
    sizes, any_sizes = [x.shape[axis] for axis in axes], [_ANY_SIZE] * len(axes)
    plan = plan_resize(
        [_ANY_SIZE if size < 0 else size for size in sizes],
        any_sizes if out_size else None,
        any_sizes if size_tensor else None,
        scale_tensor.value if scale_tensor else None,
        **attrs,
    )
    nearest = plan.method == "nearest"
    if plan.method == "cubic" or (nearest and plan.corners) or (plan.half_pixel and not plan.single_is_first):
        return None
    if plan.axes[0].scale and (out_size or not all(map(_follows_its_scale, sizes, plan.axes))):
        return None
    scales = tuple(float(scale) for axis in plan.axes if (scale := axis.scale or axis.factor))
    mode: Literal["nearest", "linear", "centred"] = "nearest" if nearest else "centred" if plan.half_pixel else "linear"
    return forms.Resize("X", channels, mode, plan.corners, scales if len(scales) == len(axes) else None)


def _follows_its_scale(size: int, axis: Axis) -> bool:
    """Paddle may round the new size in float32, and copies an image that a scale just above 1 leaves as large."""
    scale = axis.scale or 1.0
    if size < 0:
        return scale.as_integer_ratio()[0] < 256 and not 1 < scale < 1.5
    return axis.out == int(size * scale) and (axis.out != size or size == 1 or scale == 1)
