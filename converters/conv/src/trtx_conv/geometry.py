"""Layouts, paddings and output sizes, for references and converters alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

_FIRST, _LAST = ("NCHW", "NCDHW", "AnyLayout", "ANYLAYOUT"), ("NHWC", "NDHWC")


def channels_last(data_format: str) -> bool:
    if data_format not in _FIRST + _LAST:
        raise ValueError(f"data_format is {data_format!r}, not one of {', '.join(_FIRST + _LAST)}")
    return data_format in _LAST


def output_channels(channels: int, filter_shape: Sequence[int], groups: int, *, transposed: bool) -> int:
    """Check a filter against the input's channels, which are -1 if unknown."""
    if groups < 1 or filter_shape[0] % groups:
        raise ValueError(f"groups = {groups} does not divide the filter's first size, {filter_shape[0]}")
    grouped = filter_shape[1] * groups
    takes, gives = (filter_shape[0], grouped) if transposed else (grouped, filter_shape[0])
    if channels not in (-1, takes):
        raise ValueError(f"the input has {channels} channels, but the filter takes {takes} in {groups} groups")
    return gives


@dataclass(frozen=True)
class Axis:
    """The window along one spatial axis. Sizes are numbers, or tensors where they are known only at run time."""

    size: Any
    kernel: Any
    stride: int
    dilation: int
    before: Any
    after: Any

    @property
    def reach(self) -> Any:
        return self.dilation * (self.kernel - 1) + 1

    @property
    def convolved(self) -> Any:
        return (self.size + self.before + self.after - self.reach) // self.stride + 1

    @property
    def spread(self) -> Any:
        """The size that a transposed convolution fills, before its padding is cut off."""
        return (self.size - 1) * self.stride + self.reach


def spatial_axes(
    sizes: Sequence[Any],
    kernel: Sequence[Any],
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
    padding_algorithm: str,
) -> list[Axis]:
    rank = len(sizes)
    if not rank == len(kernel) == len(strides) == len(dilations):
        raise ValueError(f"the filter, strides and dilations must each have the input's {rank} spatial axes")
    if min(*strides, *dilations) < 1:
        raise ValueError("strides and dilations must be positive")
    if padding_algorithm == "SAME":  # which also ignores the dilations
        totals = list(map(_same_padding, sizes, kernel, strides))
        pads, dilations = [(total // 2, total - total // 2) for total in totals], [1] * rank
    elif padding_algorithm == "VALID":
        pads = [(0, 0)] * rank
    elif padding_algorithm != "EXPLICIT":
        raise ValueError(f"padding_algorithm is {padding_algorithm!r}, not EXPLICIT, SAME or VALID")
    elif len(paddings) not in (rank, 2 * rank) or min(paddings) < 0:
        raise ValueError(f"paddings must be {rank} or {2 * rank} sizes, none negative, not {list(paddings)}")
    elif len(paddings) == rank:
        pads = [(pad, pad) for pad in paddings]
    else:
        pads = list(zip(paddings[::2], paddings[1::2], strict=True))
    return [Axis(sizes[i], kernel[i], strides[i], dilations[i], *pads[i]) for i in range(rank)]


def _same_padding(size: Any, kernel: Any, stride: int) -> Any:
    if 1 in (stride, kernel):
        return kernel - 1
    total = kernel - 1 - (size - 1) % stride
    return max(total, 0) if isinstance(total, int) else total.net.maximum(total, 0)


def extra_sizes(axes: Sequence[Axis], output_padding: Sequence[int], output_size: Sequence[int]) -> list[Any]:
    """What a transposed convolution appends to each axis. `output_size` wins."""
    if len(output_size or output_padding) not in (0, len(axes)):
        raise ValueError(f"output_size and output_padding must be empty or have {len(axes)} sizes")
    if output_size:
        return [size - (axis.spread - axis.before - axis.after) for axis, size in zip(axes, output_size, strict=True)]
    return list(output_padding) or [0] * len(axes)


def extra_limit(axis: Axis, output_size: Sequence[int]) -> int:
    """What `extra_sizes` must stay below."""
    return axis.stride if output_size else max(axis.stride, axis.dilation)


TOO_SMALL = "the input is too small for the filter and the paddings"
BAD_EXTRA = "output_size or output_padding must add less than one stride to the output, and take nothing away"
