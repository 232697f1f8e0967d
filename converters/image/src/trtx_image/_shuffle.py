"""Ops that only move elements: between channels and pixels, among channels, and between frames."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from trtx import Array, Converter, Draw, Net, Size, Tensor, TensorType, converter
from trtx.ext import Computes, Moves, forms
from trtx_image._sizes import along, channels_last, check_positive, check_rank, clamp, require_equal

Image = TypeVar("Image", Array, Tensor)


def _nchw(x: Array | Tensor, data_format: str) -> list[Any]:
    check_rank(x.ndim, 4)
    sizes = x.sizes if isinstance(x, Tensor) else x.shape
    return [sizes[axis] for axis in ((0, 3, 1, 2) if channels_last(data_format) else range(4))]


def _divided(size: Size, parts: int, what: str) -> Any:
    require_equal(size % parts, 0, f"{what} must be a multiple of {parts}")
    return size // parts


def _image(draw: Draw, batch: int, channels: int, height: int, width: int) -> dict[str, object]:
    if draw.boolean():
        return {"x": draw.tensor([batch, height, width, channels]), "data_format": "NHWC"}
    return {"x": draw.tensor([batch, channels, height, width])}


# Each of these reads alike on arrays and on tensors, so it is both the reference and the layers.


def _pixel_shuffle(x: Image, *, upscale_factor: int = 1, data_format: str = "NCHW") -> Image:
    check_positive("upscale_factor", [r := upscale_factor], 1)
    n, c, h, w = _nchw(x, data_format)
    c = _divided(c, r * r, "the number of channels")
    if channels_last(data_format):
        return x.reshape([n, h, w, c, r, r]).transpose([0, 1, 4, 2, 5, 3]).reshape([n, h * r, w * r, c])
    return x.reshape([n, c, r, r, h, w]).transpose([0, 1, 4, 2, 5, 3]).reshape([n, c, h * r, w * r])


def _pixel_unshuffle(x: Image, *, downscale_factor: int = 1, data_format: str = "NCHW") -> Image:
    check_positive("downscale_factor", [r := downscale_factor], 1)
    n, c, h, w = _nchw(x, data_format)
    h, w = _divided(h, r, "the height"), _divided(w, r, "the width")
    if channels_last(data_format):
        return x.reshape([n, h, r, w, r, c]).transpose([0, 1, 3, 5, 2, 4]).reshape([n, h, w, c * r * r])
    return x.reshape([n, c, h, r, w, r]).transpose([0, 1, 3, 5, 2, 4]).reshape([n, c * r * r, h, w])


def _channel_shuffle(x: Image, *, groups: int, data_format: str = "NCHW") -> Image:
    check_positive("the number of groups", [groups], 1)
    n, c, h, w = _nchw(x, data_format)
    width = _divided(c, groups, "the number of channels")
    if channels_last(data_format):
        return x.reshape([n, h, w, groups, width]).transpose([0, 1, 2, 4, 3]).reshape([n, h, w, c])
    return x.reshape([n, groups, width, h, w]).transpose([0, 2, 1, 3, 4]).reshape([n, c, h, w])


def _shuffle_channel(x: Image, *, group: int = 1) -> Image:
    return _channel_shuffle(x, groups=group)


def _pixel_shuffle_form(x: TensorType, *, upscale_factor: int, data_format: str) -> forms.Transpose | None:
    r, last = upscale_factor, channels_last(data_format)
    if (c := x.shape[3 if last else 1] // (r * r)) < 0:
        return None
    return forms.Transpose(
        "X", (0, 1, 4, 2, 5, 3), (None, None, None, c, r, r) if last else (None, c, r, r, None, None)
    )


def _pixel_unshuffle_form(x: TensorType, *, downscale_factor: int, data_format: str) -> forms.Transpose:
    image = (-1, downscale_factor) * 2
    return forms.Transpose(
        "X", (0, 1, 3, 5, 2, 4), (None, *image, None) if channels_last(data_format) else (None, None, *image)
    )


def _channel_shuffle_form(x: TensorType, *, groups: int, data_format: str = "NCHW") -> forms.Transpose | None:
    last = channels_last(data_format)
    if (width := x.shape[3 if last else 1] // groups) < 0:
        return None
    if last:
        return forms.Transpose("X", (0, 1, 2, 4, 3), (None, None, None, groups, width))
    return forms.Transpose("X", (0, 2, 1, 3, 4), (None, groups, width, None, None))


def _pixel_shuffle_examples(draw: Draw) -> dict[str, object]:
    r = draw.integer(1, 3)
    channels = draw.size(r * r, 18, multiple=r * r)
    return {**_image(draw, draw.size(1, 2), channels, draw.size(), draw.size()), "upscale_factor": r}


def _pixel_unshuffle_examples(draw: Draw) -> dict[str, object]:
    r = draw.integer(1, 3)
    height, width = (draw.size(r, 9, multiple=r) for _ in range(2))
    return {**_image(draw, draw.size(1, 2), draw.size(1, 3), height, width), "downscale_factor": r}


def _channel_shuffle_examples(draw: Draw) -> dict[str, object]:
    groups = draw.integer(1, 4)
    channels = draw.size(groups, 12, multiple=groups)
    return {**_image(draw, draw.size(1, 2), channels, draw.size(), draw.size()), "groups": groups}


def _shuffle_channel_examples(draw: Draw) -> dict[str, object]:
    group = draw.integer(1, 4)
    shape = [draw.size(1, 2), draw.size(group, 12, multiple=group), draw.size(), draw.size()]
    return {"x": draw.tensor(shape), "group": group}


def _folds(frames: Size, channels: int, seg_num: int, shift_ratio: float) -> tuple[int, int]:
    """Where the channels end that come from the frame before, and those from the frame after."""
    check_positive("seg_num", [seg_num], 1)
    _divided(frames, seg_num, "the number of frames")
    if not 0 < shift_ratio <= 0.5:
        raise ValueError(f"shift_ratio must be above 0 and at most 0.5, not {shift_ratio}")
    fold = np.float32(channels) * np.float32(shift_ratio)
    return int(fold), int(fold * 2)


def temporal_shift_reference(x: Array, *, seg_num: int, shift_ratio: float = 0.25, data_format: str = "NCHW") -> Array:
    frames, channels, _, _ = _nchw(x, data_format)
    first, second = _folds(frames, channels, seg_num, shift_ratio)
    axis = 3 if channels_last(data_format) else 1
    x = np.moveaxis(x, axis, 1)
    clips = x.reshape(frames // seg_num, seg_num, *x.shape[1:])
    out = np.zeros_like(clips)
    out[:, 1:, :first] = clips[:, :-1, :first]
    out[:, :-1, first:second] = clips[:, 1:, first:second]
    out[:, :, second:] = clips[:, :, second:]
    return np.moveaxis(out.reshape(x.shape), 1, axis)


def _temporal_shift_examples(draw: Draw) -> dict[str, object]:
    seg_num = draw.integer(1, 3)
    image = _image(draw, draw.size(seg_num, 6, multiple=seg_num), draw.integer(1, 10), draw.size(), draw.size())
    return {**image, "seg_num": seg_num, "shift_ratio": draw.choice(0.25, 0.125, 0.2, 0.4)}


@converter(
    "temporal_shift",
    reference=temporal_shift_reference,
    examples=_temporal_shift_examples,
    limits="The number of channels must be fixed.",
    traits=[Moves()],
)
def temporal_shift(net: Net, x: Tensor, *, seg_num: int, shift_ratio: float, data_format: str) -> Tensor:
    check_rank(x.ndim, 4)
    axis = 3 if channels_last(data_format) else 1
    channels = x.fixed(axis, "the number of channels")
    first, second = _folds(x.size(0), channels, seg_num, shift_ratio)
    frames = net.arange(x.size(0), np.int32)
    within = frames % seg_num
    parts = []
    for start, end, shift in [(0, first, -1), (first, second, 1), (second, channels, 0)]:
        if start < end:
            part = x.slice(axis, start, end - start)
            if shift:
                step = clamp(within + shift, 0, seg_num - 1) - within
                part = net.where(along(net.equal(step, 0), 0, 4), 0, net.gather(part, frames + step, 0))
            parts.append(part)
    return net.concat(parts, axis)


def _rearrangement(
    op: str,
    move: Callable[..., Any],
    examples: Callable[[Draw], dict[str, object]],
    form: Callable[..., forms.Transpose | None],
) -> Converter:
    return converter(op, reference=move, examples=examples, traits=[Moves(keeps_all=True), Computes(form)])(
        lambda net, x, **attrs: move(x, **attrs)
    )


CONVERTERS = [
    _rearrangement("pixel_shuffle", _pixel_shuffle, _pixel_shuffle_examples, _pixel_shuffle_form),
    _rearrangement("pixel_unshuffle", _pixel_unshuffle, _pixel_unshuffle_examples, _pixel_unshuffle_form),
    _rearrangement("channel_shuffle", _channel_shuffle, _channel_shuffle_examples, _channel_shuffle_form),
    _rearrangement(
        "shuffle_channel",
        _shuffle_channel,
        _shuffle_channel_examples,
        lambda x, *, group: _channel_shuffle_form(x, groups=group),
    ),
    temporal_shift,
]
