"""Ops that draw by the probabilities in a tensor."""

import numpy as np

from trtx import Array, Draw, Net, Tensor, Unsupported, converter, trt
from trtx.ext import WITHIN_ONE, Jumps, Random
from trtx_random._generator import exponentials, exponentials_array, fractions, fractions_array, words, words_array

_MOST = 3840  # TensorRT's limit on k
_NO_PROBABILITY = "a probability lies outside 0 to 1"
_BAD_WEIGHT = "a weight is negative or not finite"
_TOO_FEW = "a row has too few weights above zero: one is needed, or without replacement one for each sample"


def bernoulli_reference(x: Array, key: Array | None = None, *, stream: int = 0) -> Array:
    if not ((x >= 0) & (x <= 1)).all():
        raise ValueError(_NO_PROBABILITY)
    return np.asarray(fractions_array(words_array(x.shape, key, stream)[0]) < x, x.dtype)


@converter(
    "bernoulli",
    reference=bernoulli_reference,
    examples=lambda draw: {"x": draw.tensor(draw.shape(), low=0, high=1)},
    traits=[Random(), Jumps(), WITHIN_ONE],
)
def bernoulli(net: Net, x: Tensor, key: Tensor | None, *, stream: int) -> Tensor:
    net.check((x >= 0) & (x <= 1), _NO_PROBABILITY)
    return (fractions(words(net, x.sizes, key, stream)[0]) < x.to(np.float32)).to(x.dtype)


def _races(rank: int, num_samples: int, replacement: bool) -> tuple[int, int]:
    """How many races each row has, and how many winners each race.

    In a race, each class waits for an exponential time at the rate of its weight, and those that come first are drawn.
    """
    if rank not in (1, 2) or num_samples < 1:
        raise ValueError("X must have one or two axes, and num_samples must be positive")
    return (num_samples, 1) if replacement else (1, num_samples)


def multinomial_reference(
    x: Array, key: Array | None = None, *, num_samples: int = 1, replacement: bool = False, stream: int = 0
) -> Array:
    races, winners = _races(x.ndim, num_samples, replacement)
    if not ((x >= 0) & (x < np.inf)).all():
        raise ValueError(_BAD_WEIGHT)
    if ((x > 0).sum(-1) < winners).any():
        raise ValueError(_TOO_FEW)
    times = exponentials_array(words_array([*x.shape[:-1], races, x.shape[-1]], key, stream)[0])
    order = np.argsort(-x[..., None, :].astype(np.float64) / times, kind="stable")
    return order[..., :winners].reshape(*x.shape[:-1], num_samples).astype(np.int64)


def _multinomial_examples(draw: Draw) -> dict[str, object]:
    count, replacement = draw.integer(1, 4), draw.boolean()
    x = draw.tensor([*draw.shape(0, 1), draw.size(1 if replacement else count, 9)], low=0.01, high=20)
    return {"x": x, "num_samples": count, "replacement": replacement}


# Wide, since fp16 would round the small probabilities of a large vocabulary to zero.
@converter(
    "multinomial",
    reference=multinomial_reference,
    examples=_multinomial_examples,
    wide=("X",),
    limits=f"num_samples must be a constant, and without replacement at most {_MOST}.",
    traits=[Random(), Jumps()],
)
def multinomial(net: Net, x: Tensor, key: Tensor | None, *, num_samples: int, replacement: bool, stream: int) -> Tensor:
    races, winners = _races(x.ndim, num_samples, replacement)
    if winners > _MOST:
        raise Unsupported(f"TensorRT ranks at most {_MOST} elements, not {winners}")
    *rows, classes = x.sizes
    net.require(classes >= winners, _TOO_FEW)
    net.check((x >= 0) & (x < np.inf), _BAD_WEIGHT)
    net.check(net.reduce((x > 0).to(np.int32), trt.ReduceOperation.SUM, [-1]) >= winners, _TOO_FEW)
    speeds = x.to(np.float32).unsqueeze(-2) / exponentials(words(net, [*rows, races, classes], key, stream)[0])
    fastest = net.raw.add_topk(speeds.raw, trt.TopKOperation.MAX, winners, 1 << x.ndim)
    return net.tensor(fastest.get_output(1)).reshape([*rows, num_samples]).to(np.int64)
