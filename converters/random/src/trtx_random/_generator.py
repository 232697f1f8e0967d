"""Random numbers as a function of the key and of each element's position, the same in NumPy and in layers.

TensorRT has no operations on bits. So the position is enciphered by a Feistel network over the integers modulo a
prime, which needs only products and remainders of int64. Each round doubles the degree of the result in the position.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from trtx import Array, Net, Size, Tensor, trt

PRIME = 2**31 - 1
_KEY_WORDS = 8
_STEPS = 2**23  # so that the middle of each step is a float32 too


def _reduced(x: Any) -> Any:
    """Modulo the prime. Nothing is negative, so layers can truncate, which they do in fewer steps than they floor."""
    if isinstance(x, Tensor) and x.value is None:
        return x - x.net.elementwise(trt.ElementWiseOperation.DIV, x, PRIME) * PRIME
    return x % PRIME


def _enciphered(positions: Any, key: Sequence[Any], stream: int) -> tuple[Any, Any]:
    """For arrays and tensors alike. No product reaches 2**63."""
    a, b = _reduced(positions + key[0]), _reduced(key[1] + stream)
    for word in key[2:]:
        a, b = _reduced(a * (a + word) + b), a
    return a, b


def _own_key(seed: int) -> list[int]:
    """An op with a seed of its own draws the same numbers at every call, as in Paddle."""
    return [int(word) % PRIME for word in np.random.SeedSequence(seed % 2**64).generate_state(_KEY_WORDS)]


def words_array(shape: Sequence[int], key: Array | None, stream: int, seed: int = 0) -> tuple[Array, Array]:
    """Two arrays of integers below `PRIME`."""
    if min(shape, default=0) < 0:
        raise ValueError(f"the shape {list(shape)} has a negative size")
    positions = np.arange(math.prod(shape), dtype=np.int64).reshape(shape)
    if seed or key is None:
        return _enciphered(positions, _own_key(seed), 0)
    return _enciphered(positions, [word % PRIME for word in key.tolist()], stream % PRIME)


def words(net: Net, sizes: Sequence[Size], key: Tensor | None, stream: int, seed: int = 0) -> tuple[Tensor, Tensor]:
    """As `words_array`, in layers."""
    for size in sizes:
        net.require(size > -1, "a size is negative")
    positions = net.arange(math.prod(sizes))
    if seed or key is None:
        first, second = _enciphered(positions, _own_key(seed), 0)
    else:
        first, second = _enciphered(positions, (key.to(np.int64) % PRIME).items(), stream % PRIME)
    # In fp16, TensorRT follows every path back through pointwise layers, which would take minutes. A gather stops it.
    order = positions.to(np.int32).reshape(sizes)
    return net.gather(first, order, 0), net.gather(second, order, 0)


def fractions_array(drawn: Array) -> Array:
    """Words as numbers strictly between 0 and 1."""
    return np.asarray((drawn // (2**31 // _STEPS) + 0.5) / _STEPS)


def fractions(drawn: Tensor) -> Tensor:
    """As `fractions_array`, in fp32."""
    return ((drawn // (2**31 // _STEPS)).to(np.int32).to(np.float32) + 0.5) * (1 / _STEPS)


def exponentials_array(drawn: Array) -> Array:
    """Words as numbers of the exponential distribution."""
    return np.asarray(-np.log(fractions_array(drawn)))


def exponentials(drawn: Tensor) -> Tensor:
    """As `exponentials_array`. Close to 1, a series stands in for the logarithm, which a GPU may only approximate."""
    net, fraction = drawn.net, fractions(drawn)
    gap = 1 - fraction
    series = gap * (1 + gap * (1 / 2 + gap * (1 / 3 + gap / 4)))
    return net.where(gap < 1 / 32, series, -net.unary(fraction, trt.UnaryOperation.LOG))
