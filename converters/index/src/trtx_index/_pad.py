"""Ops that add a border. A negative width cuts one off."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trtx import Array, Draw, Net, Size, Tensor, TensorType, converter, trt
from trtx.ext import Apart, Computes, Fills, forms
from trtx_index._arguments import integers, number_type

_FILLS = Fills(lambda *inputs, pad_value: [pad_value])
# Paddle's modes, as NumPy and TensorRT call them.
_MODES = {
    "constant": ("constant", "FILL"),
    "reflect": ("reflect", "REFLECT"),
    "replicate": ("edge", "CLAMP"),
    "edge": ("edge", "CLAMP"),
    "circular": ("wrap", "WRAP"),
}
_TOO_WIDE = "a reflected border must be narrower than the tensor"
_TOO_NARROW = "negative paddings cut off more than there is"
Widths = list[tuple[Any, Any]]


def _mode(mode: str) -> tuple[Any, str]:
    if mode not in _MODES:
        raise ValueError(f"the mode {mode!r} is none of {', '.join(_MODES)}")
    return _MODES[mode]


def _pairs(paddings: Sequence[Size], axes: int) -> Widths:
    if len(paddings) != 2 * axes:
        raise ValueError(f"it needs {2 * axes} paddings, not {len(paddings)}")
    return list(zip(paddings[::2], paddings[1::2], strict=True))


def _spatial(x: Array | Tensor | TensorType, pairs: Widths, data_format: str) -> Widths:
    axes = "DHW"[-len(pairs) :]
    if data_format not in (f"NC{axes}", f"N{axes}C", "AnyLayout") or x.ndim != len(pairs) + 2:
        raise ValueError(f"the input must be NC{axes} or N{axes}C, but is {data_format} with {x.ndim} axes")
    return [(0, 0), *pairs, (0, 0)] if data_format.endswith("C") else [(0, 0), (0, 0), *pairs]


def _padded_reference(x: Array, widths: Widths, mode: str, value: float) -> Array:
    if any(size + sum(pair) < 0 for size, pair in zip(x.shape, widths, strict=True)):
        raise ValueError(_TOO_NARROW)
    if mode == "reflect" and any(0 < max(pair) >= size for size, pair in zip(x.shape, widths, strict=True)):
        raise ValueError(_TOO_WIDE)
    filler: dict[str, Any] = {"constant_values": value} if mode == "constant" else {}
    grown = np.pad(x, np.maximum(widths, 0), _mode(mode)[0], **filler) if x.ndim else x
    cuts = zip(grown.shape, widths, strict=True)
    return grown[tuple(slice(max(-before, 0), size + min(after, 0)) for size, (before, after) in cuts)]


def _padded(net: Net, x: Tensor, widths: Widths, mode: str, value: float | Tensor) -> Tensor:
    sampling, sizes = getattr(trt.SampleMode, _mode(mode)[1]), x.sizes
    if all(pair == (0, 0) for pair in widths):
        return x
    for axis, (before, after) in enumerate(widths):
        if mode == "reflect" and (before, after) != (0, 0):
            net.require(net.maximum(before, after) < sizes[axis], _TOO_WIDE)
        if (growth := before + after) != 0:
            sizes[axis] += growth
            if isinstance(growth, Tensor) or growth < 0:
                net.require(sizes[axis] > -1, _TOO_NARROW)
    layer = net.raw.add_slice(x.raw, [0] * x.ndim, [1] * x.ndim, [1] * x.ndim)
    layer.mode = sampling
    if mode == "constant":
        layer.set_input(4, net.full([], value, x.dtype).raw)
    return net.layer(layer, start=(1, [-before for before, _ in widths]), shape=(2, sizes))


def pad_reference(
    x: Array, pad_value_tensor: Array | None = None, *, paddings: Sequence[int], pad_value: float = 0.0
) -> Array:
    value = pad_value if pad_value_tensor is None else pad_value_tensor.item()
    return _padded_reference(x, _pairs(paddings, x.ndim), "constant", value)


def _pad_form(
    x: TensorType, value: TensorType | None = None, *, paddings: Sequence[int], pad_value: float
) -> forms.Pad | None:
    return None if value or not x.ndim else forms.Pad("X", tuple(_pairs(paddings, x.ndim)), pad_value)


def _image_form(axes: int, value: str) -> Computes:
    def read(x: TensorType, given: TensorType | None = None, **attrs: Any) -> forms.Pad | None:
        if attrs["mode"] != "constant" or (given and given.value is None):
            return None
        pairs = _pairs(integers(attrs["paddings"], given.value if given else None), axes)
        widths = _spatial(x, pairs[::-1] if axes == 3 else pairs, attrs["data_format"])
        return forms.Pad("X", tuple(widths), attrs[value])

    return Computes(read)


def _pad_examples(draw: Draw) -> dict[str, object]:
    shape = draw.shape(1)
    paddings = [draw.integer(0, 3) for _ in 2 * shape]
    return {"x": draw.tensor(shape, number_type(draw)), "paddings": paddings, "pad_value": draw.choice(0.0, -2.5, 7.0)}


@converter(
    "pad",
    reference=pad_reference,
    examples=_pad_examples,
    traits=[_FILLS, Computes(_pad_form)],
)
def pad(net: Net, x: Tensor, value: Tensor | None = None, *, paddings: Sequence[int], pad_value: float) -> Tensor:
    return _padded(net, x, _pairs(paddings, x.ndim), "constant", pad_value if value is None else value)


def _image_examples(draw: Draw, axes: str, modes: Sequence[str], value: str, dtype: str) -> dict[str, object]:
    mode, channels_last = draw.choice(*modes), draw.boolean()
    spatial = [draw.size(3 if mode == "reflect" else 1, 5) for _ in axes]
    batch, channels = draw.size(1, 3), draw.size(1, 3)
    paddings = [draw.integer(0, 2) for _ in 2 * axes]
    spelling = {"paddings": [0] * len(paddings), "paddings_tensor": np.array(paddings, np.int32)}
    return {
        "x": draw.tensor([batch, *spatial, channels] if channels_last else [batch, channels, *spatial], dtype),
        **(spelling if draw.boolean() else {"paddings": paddings}),
        "mode": mode,
        value: draw.choice(0.0, -2.5, 7.0),
        "data_format": f"N{axes}C" if channels_last else f"NC{axes}",
    }


def pad2d_reference(
    x: Array,
    paddings_tensor: Array | None = None,
    *,
    paddings: Sequence[int] = (),
    mode: str = "constant",
    pad_value: float = 0.0,
    data_format: str = "NCHW",
) -> Array:
    widths = _spatial(x, _pairs(integers(paddings, paddings_tensor), 2), data_format)
    return _padded_reference(x, widths, mode, pad_value)


@converter(
    "pad2d",
    reference=pad2d_reference,
    examples=lambda draw: _image_examples(draw, "HW", ("constant", "reflect", "edge"), "pad_value", "float32"),
    traits=[_FILLS, _image_form(2, "pad_value"), Apart.first_axis("X")],
)
def pad2d(
    net: Net,
    x: Tensor,
    paddings_tensor: Tensor | None = None,
    *,
    paddings: Sequence[int],
    mode: str,
    pad_value: float,
    data_format: str,
) -> Tensor:
    return _padded(net, x, _spatial(x, _pairs(integers(paddings, paddings_tensor), 2), data_format), mode, pad_value)


def pad3d_reference(
    x: Array,
    paddings_tensor: Array | None = None,
    *,
    paddings: Sequence[int] = (),
    mode: str = "constant",
    value: float = 0.0,
    data_format: str = "NCDHW",
) -> Array:
    # Unlike the other two, it lists the last axis first.
    widths = _spatial(x, _pairs(integers(paddings, paddings_tensor), 3)[::-1], data_format)
    return _padded_reference(x, widths, mode, value)


def _pad3d_examples(draw: Draw) -> dict[str, object]:
    return _image_examples(draw, "DHW", ("constant", "reflect", "replicate", "circular"), "value", number_type(draw))


@converter(
    "pad3d",
    reference=pad3d_reference,
    examples=_pad3d_examples,
    traits=[Fills(lambda *inputs, value: [value]), _image_form(3, "value"), Apart.first_axis("X")],
)
def pad3d(
    net: Net,
    x: Tensor,
    paddings_tensor: Tensor | None = None,
    *,
    paddings: Sequence[int],
    mode: str,
    value: float,
    data_format: str,
) -> Tensor:
    widths = _spatial(x, _pairs(integers(paddings, paddings_tensor), 3)[::-1], data_format)
    return _padded(net, x, widths, mode, value)


CONVERTERS = [pad, pad2d, pad3d]
