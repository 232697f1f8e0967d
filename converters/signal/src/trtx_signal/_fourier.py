"""Discrete Fourier transforms. Where Paddle's ops have one complex tensor, these have two slots, `Real` and `Imag`.

The layers multiply by the transform's matrix, which is quick for the short axes of frames and images.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from trtx import Array, Draw, Net, Size, Tensor, Unsupported, converter, trt
from trtx.ext import Smooth

_LONGEST = 2048
_PARTS = ("Real", "Imag")
_LIMITS = f"An axis that can be longer than {_LONGEST} runs as a kernel, which is slow for a large prime length."
_TOO_FEW_BINS = "the last axis must have at least half of the result's elements, and one more"


def _exponent(normalization: str, forward: bool) -> float:
    """The power of the length by which the result is multiplied."""
    exponents = {"backward": 0.0 if forward else -1.0, "forward": -1.0 if forward else 0.0, "ortho": -0.5}
    if normalization not in exponents:
        raise ValueError(f"normalization must be one of {', '.join(exponents)}, not {normalization!r}")
    return exponents[normalization]


def _check_axes(axes: Sequence[int], rank: int) -> None:
    if not axes or not all(-rank <= axis < rank for axis in axes) or len({axis % rank for axis in axes}) < len(axes):
        raise ValueError(f"{list(axes)} are not different axes of a tensor of rank {rank}")


def _joined(real: Array, imag: Array) -> Array:
    if real.shape != imag.shape:
        raise ValueError("Real and Imag must have one shape")
    return real.astype(np.float64) + 1j * imag.astype(np.float64)


def _scaled(spectrum: Array, like: Array, count: int, normalization: str, forward: bool) -> tuple[Array, Array]:
    """From the result of NumPy's unscaled transform with the negative sign. The other sign conjugates both sides."""
    spectrum = (spectrum if forward else spectrum.conj()) * count ** _exponent(normalization, forward)
    return spectrum.real.astype(like.dtype), spectrum.imag.astype(like.dtype)


def fft_c2c_reference(
    real: Array, imag: Array, *, axes: Sequence[int], normalization: str, forward: bool
) -> tuple[Array, Array]:
    _check_axes(axes, real.ndim)
    spectrum = np.fft.fftn(_joined(real, imag if forward else -imag), axes=axes)
    return _scaled(spectrum, real, math.prod(real.shape[axis] for axis in axes), normalization, forward)


def fft_r2c_reference(
    x: Array, *, axes: Sequence[int], normalization: str, forward: bool, onesided: bool
) -> tuple[Array, Array]:
    _check_axes(axes, x.ndim)
    spectrum = (np.fft.rfftn if onesided else np.fft.fftn)(x.astype(np.float64), axes=axes)
    return _scaled(spectrum, x, math.prod(x.shape[axis] for axis in axes), normalization, forward)


def fft_c2r_reference(
    real: Array, imag: Array, *, axes: Sequence[int], normalization: str, forward: bool, last_dim_size: int = 0
) -> Array:
    _check_axes(axes, real.ndim)
    *others, bins = (real.shape[axis] for axis in axes)
    lengths = [*others, last_dim_size or 2 * (bins - 1)]
    if not 0 < lengths[-1] < 2 * bins:
        raise ValueError(_TOO_FEW_BINS)
    signal = np.fft.irfftn(_joined(real, -imag if forward else imag), lengths, axes, norm="forward")
    return np.asarray(signal * math.prod(lengths) ** _exponent(normalization, forward), real.dtype)


def _matrices(net: Net, rows: Size, columns: Size, length: Size, normalization: str, forward: bool) -> list[Tensor]:
    """The real and imaginary parts of a corner of the transform's matrix."""
    if isinstance(length, int) and length > _LONGEST:
        raise Unsupported(f"its layers take an axis of at most {_LONGEST} elements")
    net.require(length > 0, "the axis is empty")
    count = net.vector([length]).reshape([])
    steps = (net.arange(rows).unsqueeze(1) * net.arange(columns) + count // 2) % count - count // 2
    angles = steps.to(np.float32) * ((-2 if forward else 2) * math.pi) / count.to(np.float32)
    if angles.value is None:
        cos, sin = (net.unary(angles, function) for function in (trt.UnaryOperation.COS, trt.UnaryOperation.SIN))
    else:
        cos, sin = (net.constant(function(angles.value), np.float32) for function in (np.cos, np.sin))
    # The first and the middle bin of a real signal must be exactly real, or their angle could be -pi in place of pi.
    sin = net.where(net.equal(steps * 2, -count), 0.0, sin)
    exponent = _exponent(normalization, forward)
    return [part * count.to(np.float32) ** exponent if exponent else part for part in (cos, sin)]


def _product(x: Tensor, matrix: Tensor, axis: int) -> Tensor:
    rows = x.to(np.float32).moveaxis(axis, -1)
    return (rows @ matrix if x.ndim > 1 else (rows.unsqueeze(0) @ matrix).squeeze(0)).moveaxis(-1, axis)


def _transformed(real: Tensor, imag: Tensor, axes: Sequence[int], **direction: Any) -> tuple[Tensor, Tensor]:
    net = real.net
    for own, other in zip(real.sizes, imag.sizes, strict=True):
        net.require(net.equal(own, other), "Real and Imag must have one shape")
    for axis in axes:
        length = real.size(axis)
        cos, sin = _matrices(net, length, length, length, **direction)
        real, imag = (
            _product(real, cos, axis) - _product(imag, sin, axis),
            _product(real, sin, axis) + _product(imag, cos, axis),
        )
    return real, imag


def _examples(draw: Draw, slots: Sequence[str]) -> dict[str, object]:
    shape = [draw.size(2, 9) for _ in range(draw.integer(1, 3))]
    return {
        **{slot: draw.tensor(shape, low=-4, high=4) for slot in slots},
        "axes": draw.permutation(len(shape))[: draw.integer(1, len(shape))],
        "normalization": draw.choice("backward", "forward", "ortho"),
        "forward": draw.boolean(),
    }


# All three are wide: a spectrum grows with the length, and its small bins would drown in the errors of the large ones.
@converter(
    "fft_c2c",
    reference=fft_c2c_reference,
    outputs=_PARTS,
    examples=lambda draw: _examples(draw, ["real", "imag"]),
    wide=_PARTS,
    limits=_LIMITS,
    traits=[Smooth()],
)
def fft_c2c(net: Net, real: Tensor, imag: Tensor, *, axes: Sequence[int], **direction: Any) -> tuple[Tensor, Tensor]:
    _check_axes(axes, real.ndim)
    return _transformed(real, imag, axes, **direction)


@converter(
    "fft_r2c",
    reference=fft_r2c_reference,
    outputs=_PARTS,
    examples=lambda draw: {**_examples(draw, ["x"]), "onesided": draw.boolean()},
    wide=("X", *_PARTS),
    limits=_LIMITS,
    traits=[Smooth()],
)
def fft_r2c(net: Net, x: Tensor, *, axes: Sequence[int], onesided: bool, **direction: Any) -> tuple[Tensor, Tensor]:
    _check_axes(axes, x.ndim)
    *others, last = axes
    length = x.size(last)
    cos, sin = _matrices(net, length, length // 2 + 1 if onesided else length, length, **direction)
    return _transformed(_product(x, cos, last), _product(x, sin, last), others, **direction)


@converter(
    "fft_c2r",
    reference=fft_c2r_reference,
    examples=lambda draw: {**_examples(draw, ["real", "imag"]), "last_dim_size": draw.choice(0, 0, 3, 2)},
    wide=(*_PARTS, "Out"),
    limits=_LIMITS,
    traits=[Smooth()],
)
def fft_c2r(
    net: Net, real: Tensor, imag: Tensor, *, axes: Sequence[int], last_dim_size: int, **direction: Any
) -> Tensor:
    _check_axes(axes, real.ndim)
    *others, last = axes
    bins = real.size(last)
    length = last_dim_size or 2 * (bins - 1)
    if last_dim_size:
        net.require(2 * bins > length, _TOO_FEW_BINS)
        bins = length // 2 + 1
        real, imag = (part.slice(last, 0, bins) for part in (real, imag))
    real, imag = _transformed(real, imag, others, **direction)
    # Each bin but the first and the middle one also stands for its mirror image.
    copies = 1 + (net.arange(bins).unsqueeze(1) * 2 % length > 0).to(np.float32)
    cos, sin = _matrices(net, bins, length, length, **direction)
    return _product(real, cos * copies, last) - _product(imag, sin * copies, last)
