"""The best path of tags through a linear-chain CRF."""

import numpy as np

from trtx import Array, Draw, Net, Tensor, TensorType, Unsupported, UpTo, converter
from trtx.ext import Jumps

_BAD_LENGTH = "a length is out of range: it must be from 0 to the number of steps"


def _types(
    input: Array | TensorType, transition: Array | TensorType, length: Array | TensorType, *, include_bos_eos_tag: bool
) -> tuple[TensorType, TensorType]:
    if input.ndim != 3 or transition.shape != input.shape[2:] * 2 or length.shape != input.shape[:1]:
        raise ValueError("Input, Transition and Length must be [batch, steps, tags], [tags, tags] and [batch]")
    batch, steps, tags = input.shape
    if not steps or tags < 1 + include_bos_eos_tag:
        raise ValueError("Input needs a step and a tag, and two tags with include_bos_eos_tag")
    return TensorType(input.dtype, [batch]), TensorType(np.int64, [batch, UpTo(steps)])


def viterbi_reference(
    input: Array, transition: Array, length: Array, *, include_bos_eos_tag: bool = True
) -> tuple[Array, Array]:
    """The paths are as long as the longest sequence, and end in zeros. Sums round as Paddle's do, so ties agree.

    With `include_bos_eos_tag`, the last row of `transition` scores the first tag, and the row before it the last.
    """
    _types(input, transition, length, include_bos_eos_tag=include_bos_eos_tag)
    if ((length < 0) | (length > input.shape[1])).any():
        raise ValueError(_BAD_LENGTH)
    scores, paths = np.empty(len(input), input.dtype), np.zeros([len(input), length.max(initial=0)], np.int64)
    for row, (emissions, steps) in enumerate(zip(input, length, strict=True)):
        best, origins = emissions[0] + transition[-1] if include_bos_eos_tag else emissions[0], []
        for emission in emissions[1:steps]:
            moves = best[:, None] + transition
            origins.append(moves.argmax(0))
            best = moves.max(0) + emission
        best = best + transition[-2] if include_bos_eos_tag and steps else best
        scores[row], tags = best.max(), [best.argmax()]
        for origin in reversed(origins):
            tags.append(origin[tags[-1]])
        paths[row, :steps] = tags[::-1][:steps]
    return scores, paths


def _examples(draw: Draw) -> dict[str, object]:
    batch, steps, tags = draw.size(1, 4), draw.integer(1, 9), draw.choice(3, 4, 7, 40)
    return {
        "input": draw.tensor([batch, draw.size(steps, 12), tags], low=-4, high=4, step=0.25),
        "transition": draw.choice(draw.weight, draw.tensor)([tags, tags], low=-2, high=2, step=0.25),
        "length": draw.tensor([batch], "int64", low=1, high=steps),
        "include_bos_eos_tag": draw.boolean(),
    }


@converter(
    "viterbi_decode",
    reference=viterbi_reference,
    outputs=("Scores", "Path"),
    infer=_types,
    examples=_examples,
    limits="Runs as a kernel, with at most 4096 tags.",
    traits=[Jumps()],
)
def viterbi_decode(net: Net, input: Tensor, transition: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
    raise Unsupported("the lengths decide the size of its result")
