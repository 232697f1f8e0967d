"""A convolution's weights and window, as rewrites, fusers and the analysis of ranges read them."""

from collections.abc import Sequence

import numpy as np

from trtx import Array, TensorType
from trtx.ext import Filter, forms
from trtx_conv.geometry import channels_last, extra_sizes, spatial_axes


def filter_of(
    input: TensorType,
    filter: TensorType,
    bias: TensorType | None,
    *,
    transposed: bool,
    groups: int,
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
    padding_algorithm: str,
    data_format: str,
) -> Filter | None:
    if filter.value is None or (bias and bias.value is None) or not filter.value.size:
        return None
    order, taps = (0, 2, 1, 3) if transposed else (0, 1, 2, 3), filter.shape[2:]
    weights = filter.value.reshape(groups, filter.shape[0] // groups, filter.shape[1], -1).transpose(order)
    pads = {"EXPLICIT": any(paddings), "SAME": max(taps) > 1, "VALID": False}[padding_algorithm]

    def slots(new_weights: Array | None, new_bias: Array | None) -> dict[str, Array | None]:
        changed: dict[str, Array | None] = {"Bias": new_bias if new_bias is not None and new_bias.any() else None}
        if new_weights is not None:
            ordered = new_weights.transpose(order)
            changed["Filter"] = ordered.reshape(-1, ordered.shape[2], *taps)
        return changed

    return Filter(
        "Input",
        weights,
        np.zeros(groups * weights.shape[1]) if bias is None else np.asarray(bias.value, np.float64).ravel(),
        -1 if channels_last(data_format) else 1,
        slots,
        taps,
        meets_zeros=pads or transposed,
        skips=pads if transposed else _skips(taps, strides, paddings, dilations, padding_algorithm),
        transposed=transposed,
    )


def form_of(
    input: TensorType,
    filter: TensorType,
    bias: TensorType | None,
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
    padding_algorithm: str,
    data_format: str,
    output_padding: Sequence[int] = (),
    output_size: Sequence[int] = (),
) -> forms.Convolution | None:
    if filter.value is None or (bias and bias.value is None) or not filter.value.size:
        return None
    axes = spatial_axes(
        input.shape[1:-1] if channels_last(data_format) else input.shape[2:], filter.shape[2:],
        strides=strides, paddings=paddings, dilations=dilations, padding_algorithm=padding_algorithm,
    )  # fmt: skip
    for axis in axes:
        if axis.size < 0 and (output_size or (padding_algorithm == "SAME" and 1 not in (axis.stride, axis.kernel))):
            return None
    extras = extra_sizes(axes, output_padding, output_size)
    rows = [(a.kernel, a.stride, a.dilation, a.before, a.after - extra) for a, extra in zip(axes, extras, strict=True)]
    return forms.Convolution(forms.Window(*zip(*rows, strict=True)))


def _skips(
    taps: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
    padding_algorithm: str,
) -> bool:
    """A stride can step over elements, or stop short of the last unless the padding makes up for it."""
    if any(gap > 1 for gap in dilations) or any(stride > size for stride, size in zip(strides, taps, strict=True)):
        return True
    least = min(paddings) if padding_algorithm == "EXPLICIT" else 0
    return padding_algorithm != "SAME" and max(strides) - 1 > least
