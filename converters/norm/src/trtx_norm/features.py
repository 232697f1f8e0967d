"""The norm of models for recommendation, which keep running sums of each feature."""

from typing import Any

import numpy as np

from trtx import Array, Draw, Net, Tensor, converter

_NO_SHOWS = 1e-7  # the first feature of a slot counts how often it was shown. One that never was gives zeros


def _normalised(x: Any, size: Any, total: Any, squares: Any, scale: Any, bias: Any, *, shifts: bool) -> tuple[Any, ...]:
    """The result, and the mean and the factor of each feature. For arrays and tensors alike."""
    if x.ndim != 2:
        raise ValueError(f"X must have two axes, not {x.ndim}")
    if shifts and (scale is None or bias is None):
        raise ValueError("enable_scale_and_shift needs the slots scale_w and bias")
    means, factors = total / size, (size / squares) ** 0.5
    y = (x - means) * factors
    return y * scale + bias if shifts else y, means, factors


def data_norm_reference(
    x: Array,
    batch_size: Array,
    batch_sum: Array,
    batch_square_sum: Array,
    scale_w: Array | None = None,
    bias: Array | None = None,
    *,
    slot_dim: int = -1,
    enable_scale_and_shift: bool = False,
    epsilon: float = 1e-4,
    summary_decay_rate: float = 0.9999999,
    sync_stats: bool = False,
    data_layout: str = "NCHW",
) -> tuple[Array, Array, Array]:
    """The last four attributes matter only in training."""
    sums = batch_size.astype(np.float64), batch_sum, batch_square_sum
    y, means, factors = _normalised(x, *sums, scale_w, bias, shifts=enable_scale_and_shift)
    if slot_dim > 0:
        y = np.where(np.abs(x[:, np.arange(x.shape[1]) // slot_dim * slot_dim]) < _NO_SHOWS, 0, y)
    return y, means, factors


def _examples(draw: Draw) -> dict[str, object]:
    slot_dim, shifts = draw.choice(-1, 1, 3), draw.boolean()
    features = [draw.integer(1, 3) * abs(slot_dim)]
    return {
        "x": draw.tensor([draw.size(), *features], low=-2, high=2, step=0.5),
        "batch_size": draw.weight(features, low=5e3, high=1e4),
        "batch_sum": draw.weight(features, low=-5e3, high=5e3),
        "batch_square_sum": draw.weight(features, low=5e3, high=2e4),
        **({name: draw.weight(features, low=-1, high=1) for name in ("scale_w", "bias")} if shifts else {}),
        "slot_dim": slot_dim,
        "enable_scale_and_shift": shifts,
    }


@converter(
    "data_norm",
    reference=data_norm_reference,
    outputs=("Y", "Means", "Scales"),
    examples=_examples,
    wide=("X",),
)
def data_norm(
    net: Net,
    x: Tensor,
    batch_size: Tensor,
    batch_sum: Tensor,
    batch_square_sum: Tensor,
    scale_w: Tensor | None,
    bias: Tensor | None,
    *,
    slot_dim: int,
    enable_scale_and_shift: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    sums = batch_size, batch_sum, batch_square_sum
    y, means, factors = _normalised(x, *sums, scale_w, bias, shifts=enable_scale_and_shift)
    if slot_dim > 0:
        shows = net.gather(x, net.arange(x.size(1), np.int32) // slot_dim * slot_dim, 1)
        y = net.where(abs(shows) < _NO_SHOWS, 0.0, y)
    return y, means, factors
