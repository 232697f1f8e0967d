"""Ops that fill a tensor of a given shape with random numbers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from trtx import Array, Draw, Net, Tensor, Unsupported, converter, trt
from trtx.ext import BFLOAT16, Peak, Random, Smooth
from trtx_random._generator import (
    PRIME,
    exponentials,
    exponentials_array,
    fractions,
    fractions_array,
    words,
    words_array,
)

_Types = dict[int, np.dtype[Any]]
_FLOATS: _Types = {4: np.dtype(np.float16), 5: np.dtype(np.float32), 6: np.dtype(np.float64), 22: BFLOAT16}
_INTEGERS: _Types = {2: np.dtype(np.int32), 3: np.dtype(np.int64)}
_MOST_DEVIATIONS = 6  # the smallest fraction gives 5.8
_SLOTS = {"shape_tensor": "ShapeTensor"}
_LIMITS = "The result cannot be float64."


def _type(dtype: int, known: _Types) -> np.dtype[Any]:
    if dtype not in known:
        raise ValueError(f"dtype must be one of {', '.join(f'{key} ({one})' for key, one in known.items())}")
    return known[dtype]


def _narrowed(x: Tensor, dtype: int) -> Tensor:
    if _type(dtype, _FLOATS) == np.float64:
        raise Unsupported("TensorRT does not compute in float64")
    return x.to(_FLOATS[dtype])


def _sizes(shape: Sequence[int], whole: Array | Tensor | None, parts: Sequence[Array | Tensor] | None) -> list[Any]:
    """Given as one tensor, else as a tensor for each size, else as an attribute."""
    tensors = [whole] if whole is not None else parts
    if not tensors:
        return list(shape)
    return [size for one in tensors for size in (one.items() if isinstance(one, Tensor) else map(int, one.flat))]


def _examples(draw: Draw) -> dict[str, object]:
    shape = [draw.integer(1, 6) for _ in range(draw.integer(1, 3))]
    spelled: dict[str, object] = draw.choice(
        {"shape": shape},
        {"shape_tensor": np.array(shape, np.int32)},
        {"shape": [-1] * len(shape), "shape_tensor_list": [np.array([size], np.int32) for size in shape]},
    )
    return {**spelled, "seed": draw.choice(0, 0, 7)}


def gaussian_reference(
    shape_tensor: Array | None = None,
    shape_tensor_list: list[Array] | None = None,
    key: Array | None = None,
    *,
    shape: Sequence[int] = (),
    mean: float = 0.0,
    std: float = 1.0,
    dtype: int = 5,
    seed: int = 0,
    stream: int = 0,
) -> Array:
    """By the method of Box and Muller."""
    first, second = words_array(_sizes(shape, shape_tensor, shape_tensor_list), key, stream, seed)
    normal = np.sqrt(2 * exponentials_array(first)) * np.sin((fractions_array(second) - 0.5) * math.pi)
    return np.asarray(normal * std + mean, _type(dtype, _FLOATS))


@converter(
    "gaussian_random",
    reference=gaussian_reference,
    slots=_SLOTS,
    examples=lambda draw: {**_examples(draw), "mean": draw.real(-2, 2), "std": draw.real(0.5, 2)},
    limits=_LIMITS,
    traits=[Random(), Smooth(), Peak(lambda *inputs, mean, std: abs(mean) + _MOST_DEVIATIONS * abs(std))],
)
def gaussian_random(
    net: Net,
    shape_tensor: Tensor | None,
    shape_tensor_list: list[Tensor] | None,
    key: Tensor | None,
    *,
    shape: Sequence[int],
    mean: float,
    std: float,
    dtype: int,
    seed: int,
    stream: int,
) -> Tensor:
    first, second = words(net, _sizes(shape, shape_tensor, shape_tensor_list), key, stream, seed)
    radius = net.unary(2 * exponentials(first), trt.UnaryOperation.SQRT)
    normal = radius * net.unary((fractions(second) - 0.5) * math.pi, trt.UnaryOperation.SIN)
    return _narrowed(normal * std + mean, dtype)


def _on_diagonal(positions: Any, diag_num: int, diag_step: int) -> Any:
    return (positions % (diag_step + 1) < 1) & (positions < diag_num * (diag_step + 1))


def uniform_reference(
    shape_tensor: Array | None = None,
    shape_tensor_list: list[Array] | None = None,
    key: Array | None = None,
    *,
    shape: Sequence[int] = (),
    min: float = -1.0,
    max: float = 1.0,
    diag_num: int = 0,
    diag_step: int = 0,
    diag_val: float = 1.0,
    dtype: int = 5,
    seed: int = 0,
    stream: int = 0,
) -> Array:
    drawn, _ = words_array(_sizes(shape, shape_tensor, shape_tensor_list), key, stream, seed)
    fixed = _on_diagonal(np.arange(np.size(drawn)).reshape(np.shape(drawn)), diag_num, diag_step)
    return np.where(fixed, diag_val, fractions_array(drawn) * (max - min) + min).astype(_type(dtype, _FLOATS))


def _uniform_examples(draw: Draw) -> dict[str, object]:
    diagonal = {"diag_num": 1, "diag_step": draw.integer(0, 2), "diag_val": 9.0} if draw.integer(0, 3) == 3 else {}
    return {**_examples(draw), "min": draw.real(-3, 0), "max": draw.real(1, 3), **diagonal}


# Wide, since rounding would reach `max`, and `floor(rand() * n)` must stay below n.
@converter(
    "uniform_random",
    reference=uniform_reference,
    slots=_SLOTS,
    examples=_uniform_examples,
    wide=("Out",),
    limits=_LIMITS,
    traits=[Random(), Smooth()],
)
def uniform_random(
    net: Net,
    shape_tensor: Tensor | None,
    shape_tensor_list: list[Tensor] | None,
    key: Tensor | None,
    *,
    shape: Sequence[int],
    min: float,
    max: float,
    diag_num: int,
    diag_step: int,
    diag_val: float,
    dtype: int,
    seed: int,
    stream: int,
) -> Tensor:
    sizes = _sizes(shape, shape_tensor, shape_tensor_list)
    result = fractions(words(net, sizes, key, stream, seed)[0]) * (max - min) + min
    if diag_num:
        fixed = _on_diagonal(net.arange(math.prod(sizes)).reshape(sizes), diag_num, diag_step)
        result = net.where(fixed, diag_val, result)
    return _narrowed(result, dtype)


def _between(first: Any, second: Any, low: int, high: int) -> Any:
    """Two words leave no bias that a range of 32 bits could show."""
    if low >= high:
        raise ValueError(f"low ({low}) must be less than high ({high})")
    return (first * PRIME + second) % (high - low) + low


def randint_reference(
    shape_tensor: Array | None = None,
    shape_tensor_list: list[Array] | None = None,
    key: Array | None = None,
    *,
    low: int,
    high: int,
    shape: Sequence[int] = (),
    dtype: int = 3,
    seed: int = 0,
    stream: int = 0,
) -> Array:
    drawn = words_array(_sizes(shape, shape_tensor, shape_tensor_list), key, stream, seed)
    return np.asarray(_between(*drawn, low, high), _type(dtype, _INTEGERS))


def _randint_examples(draw: Draw) -> dict[str, object]:
    bounds = {"low": draw.integer(-3, 0), "high": draw.choice(1, 10, 2**31 - 1)}
    return {**_examples(draw), **bounds, "dtype": draw.choice(3, 2)}


@converter("randint", reference=randint_reference, slots=_SLOTS, examples=_randint_examples, traits=[Random()])
def randint(
    net: Net,
    shape_tensor: Tensor | None,
    shape_tensor_list: list[Tensor] | None,
    key: Tensor | None,
    *,
    low: int,
    high: int,
    shape: Sequence[int],
    dtype: int,
    seed: int,
    stream: int,
) -> Tensor:
    drawn = words(net, _sizes(shape, shape_tensor, shape_tensor_list), key, stream, seed)
    result: Tensor = _between(*drawn, low, high)
    return result.to(_type(dtype, _INTEGERS))
