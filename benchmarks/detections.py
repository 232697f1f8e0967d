"""Compares the rows of label, score and corners that two runs of a detector give.

A detector decides many times by a threshold or an order, so a rounding error can drop a box or swap two. A box has a
clear margin if it outlasts noise on the image that is larger than such errors.
"""

from collections.abc import Callable, Mapping

import numpy as np

from trtx import Array

_NOISE, _TRIES = 4e-3, 12  # eight times the rounding of fp16
_SCORE, _SHARE_OF_SIDE = 0.03, 0.03


def is_found(rows: Array, among: Array) -> Array:
    """For each row, whether another has its label, nearly its score, and nearly its corners."""
    apart = np.abs(rows[:, None] - among[None])
    slack = 0.5 + _SHARE_OF_SIDE * (rows[:, 4:] - rows[:, 2:4]).max(1, keepdims=True)
    found: Array = ((apart[..., 0] == 0) & (apart[..., 1] <= _SCORE) & (apart[..., 2:].max(2) <= slack)).any(1)
    return found


def clear_rows(detect: Callable[[Mapping[str, Array]], Array], inputs: Mapping[str, Array]) -> Array:
    """Those of a detector in fp32 whose margin is clear."""
    rows, image, rng = detect(inputs), inputs["image"], np.random.default_rng(0)
    for _ in range(_TRIES):
        noise = _NOISE * image.std() * rng.standard_normal(image.shape, np.float32)
        rows = rows[is_found(rows, detect({**inputs, "image": image + noise}))]
    return rows
