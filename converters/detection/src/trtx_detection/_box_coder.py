"""Turns boxes into offsets from prior boxes, and back."""

from collections.abc import Sequence

import numpy as np

from trtx import Array, Draw, Net, Tensor, converter, trt
from trtx.ext import Smooth

_ENCODE, _DECODE = "encode_center_size", "decode_center_size"
_FOUR = "PriorBox, PriorBoxVar and TargetBox must have four coordinates to a box"
_PAIRED = "TargetBox must have as many columns (for axis 0) or rows (for axis 1) as there are prior boxes"
_SPREADS = "PriorBoxVar must have the shape of PriorBox"


def _check(
    prior: Array | Tensor,
    spread: Array | Tensor | None,
    target: Array | Tensor | None,
    code_type: str,
    axis: int,
    variance: Sequence[float],
) -> None:
    if code_type not in (_ENCODE, _DECODE):
        raise ValueError(f"code_type must be {_ENCODE} or {_DECODE}, not {code_type!r}")
    rank = 2 if code_type == _ENCODE else 3
    if prior.ndim != 2 or target is None or target.ndim != rank:
        raise ValueError(f"{code_type} needs a 2-d PriorBox and a {rank}-d TargetBox")
    if code_type == _DECODE and axis not in (0, 1):
        raise ValueError(f"axis must be 0 or 1, not {axis}")
    if len(variance) not in ((0, 4) if spread is None else (0,)):
        raise ValueError("variance must be four numbers, and is not allowed beside PriorBoxVar")
    if spread is not None and spread.ndim != 2:
        raise ValueError(_SPREADS)


def box_coder_reference(
    prior_box: Array,
    prior_box_var: Array | None = None,
    target_box: Array | None = None,
    *,
    code_type: str = _ENCODE,
    box_normalized: bool = True,
    axis: int = 0,
    variance: Sequence[float] = (),
) -> Array:
    _check(prior_box, prior_box_var, target_box, code_type, axis, variance)
    assert target_box is not None
    if prior_box.shape[1] != 4 or target_box.shape[-1] != 4:
        raise ValueError(_FOUR)
    if prior_box_var is not None and prior_box_var.shape != prior_box.shape:
        raise ValueError(_SPREADS)
    prior, target, border = prior_box.astype(np.float64), target_box.astype(np.float64), float(not box_normalized)
    spread = np.array([variance or [1.0] * 4]) if prior_box_var is None else prior_box_var
    if code_type == _DECODE and axis == 1:
        prior, spread = prior[:, None], spread[:, None]
    extent = prior[..., 2:] - prior[..., :2] + border
    centre = prior[..., :2] + extent / 2
    if code_type == _ENCODE:
        low, high = target[:, None, :2], target[:, None, 2:]
        parts = [((low + high) / 2 - centre) / extent, np.log(np.abs((high - low + border) / extent))]
        return np.asarray(np.concatenate(parts, -1) / spread, target_box.dtype)
    if target.shape[1 - axis] != len(prior):
        raise ValueError(_PAIRED)
    deltas = target * spread
    middle, half = deltas[..., :2] * extent + centre, np.exp(deltas[..., 2:]) * extent / 2
    return np.concatenate([middle - half, middle + half - border], -1).astype(target_box.dtype)


def _examples(draw: Draw) -> dict[str, object]:
    code_type, axis, spread = draw.choice(_DECODE, _ENCODE), draw.integer(0, 1), draw.choice("none", "attr", "tensor")
    rows = draw.size()
    if code_type == _ENCODE:  # a box of no width is a pole
        count = draw.integer(1, 4)
        low = np.array([[draw.integer(0, 8), draw.integer(0, 8)] for _ in range(count)])
        high = low + np.array([[draw.integer(1, 8), draw.integer(1, 8)] for _ in range(count)])
        prior: object = np.concatenate([low, high], 1).astype(np.float32) / 4
        target = draw.tensor([rows, 4], low=0, high=0.9, distinct=True)
    else:
        count = draw.size()
        prior = draw.tensor([count, 4], low=0, high=4)
        target = draw.tensor([count, rows, 4] if axis else [rows, count, 4], low=-1, high=1)
    return {
        "prior_box": prior,
        "prior_box_var": draw.tensor([count, 4], low=0.25, high=1) if spread == "tensor" else None,
        "target_box": target,
        "code_type": code_type,
        "box_normalized": draw.boolean(),
        "axis": axis,
        "variance": [0.1, 0.2, 0.3, 0.4] if spread == "attr" else [],
    }


@converter(
    "box_coder",
    reference=box_coder_reference,
    outputs=("OutputBox",),
    wide=("PriorBox", "OutputBox"),
    examples=_examples,
    traits=[Smooth()],
)
def box_coder(
    net: Net,
    prior_box: Tensor,
    prior_box_var: Tensor | None,
    target_box: Tensor,
    *,
    code_type: str,
    box_normalized: bool,
    axis: int,
    variance: Sequence[float],
) -> Tensor:
    def halves(boxes: Tensor) -> tuple[Tensor, Tensor]:
        if boxes.value is not None:
            return net.constant(boxes.value[..., :2]), net.constant(boxes.value[..., 2:])
        return boxes.slice(-1, 0, 2), boxes.slice(-1, 2, 2)

    def widened(extent: Tensor, by: int = 1) -> Tensor:
        return extent if box_normalized else extent + by

    _check(prior_box, prior_box_var, target_box, code_type, axis, variance)
    net.require(net.equal(prior_box.size(1), 4) & net.equal(target_box.size(-1), 4), _FOUR)
    prior, spread = prior_box, net.constant([variance], net.dtype) if variance else prior_box_var
    if prior_box_var is not None:
        net.require(net.equal(prior_box_var.size(0), prior.size(0)) & net.equal(prior_box_var.size(1), 4), _SPREADS)
    if code_type == _DECODE and axis == 1:
        prior, spread = prior.unsqueeze(1), None if spread is None else spread.unsqueeze(1)
    low, high = halves(prior)
    extent = widened(high - low)
    centre = low + extent * 0.5
    if code_type == _ENCODE:
        low, high = halves(target_box.unsqueeze(1))
        scale = net.unary(abs(widened(high - low) / extent), trt.UnaryOperation.LOG)
        codes = net.concat([((low + high) * 0.5 - centre) / extent, scale], -1)
        return codes if spread is None else codes / spread
    net.require(net.equal(target_box.size(1 - axis), prior_box.size(0)), _PAIRED)
    shift, scale = halves(target_box if spread is None else target_box * spread)
    middle, half = shift * extent + centre, net.unary(scale, trt.UnaryOperation.EXP) * (extent * 0.5)
    return net.concat([middle - half, widened(middle + half, -1)], -1)
