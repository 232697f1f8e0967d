"""Cuts a signal into frames, and adds frames up to a signal.

With the axis -1, frames lie as [..., length, count]. With the axis 0, they lie as [count, length, ...].
"""

from typing import Any

import numpy as np

from trtx import Array, Draw, Net, Tensor, converter, trt
from trtx.ext import Carries, Moves

_TOO_SHORT = "the signal is shorter than frame_length"


def _check(rank: int, least_rank: int, axis: int, *lengths: int) -> None:
    if axis not in (0, -1) or rank < least_rank or min(lengths) < 1:
        raise ValueError(f"axis must be 0 or -1, X must have rank {least_rank} or more, and lengths must be positive")


def _places(frames: Any, frame_length: int, hop_length: int, axis: int) -> Any:
    """Where in the signal each element of the numbered frames lies. For arrays and tensors alike."""
    places = frames * hop_length + np.arange(frame_length)[:, None]
    return places if axis else places.transpose([1, 0])


def frame_reference(x: Array, *, frame_length: int, hop_length: int, axis: int = -1) -> Array:
    _check(x.ndim, 1, axis, frame_length, hop_length)
    if x.shape[axis] < frame_length:
        raise ValueError(_TOO_SHORT)
    frames = np.arange((x.shape[axis] - frame_length) // hop_length + 1)
    return np.asarray(np.take(x, _places(frames, frame_length, hop_length, axis), axis))


def _frame_examples(draw: Draw) -> dict[str, object]:
    length, axis, others = draw.integer(1, 5), draw.choice(-1, 0), draw.shape(0, 2)
    shape = [*others, draw.size(length, 14)] if axis else [draw.size(length, 14), *others]
    x = draw.tensor(shape, draw.choice("float32", "int32"))
    return {"x": x, "frame_length": length, "hop_length": draw.integer(1, 6), "axis": axis}


@converter("frame", reference=frame_reference, examples=_frame_examples, traits=[Moves()])
def frame(net: Net, x: Tensor, *, frame_length: int, hop_length: int, axis: int) -> Tensor:
    _check(x.ndim, 1, axis, frame_length, hop_length)
    net.require(x.size(axis) >= frame_length, _TOO_SHORT)
    frames = net.arange((x.size(axis) - frame_length) // hop_length + 1, np.int32)
    return net.gather(x, _places(frames, frame_length, hop_length, axis), axis)


def overlap_add_reference(x: Array, *, hop_length: int, axis: int = -1) -> Array:
    _check(x.ndim, 2, axis, hop_length)
    frames = x.T if axis else x
    count, length, *others = frames.shape
    signal = np.zeros([(count - 1) * hop_length + length, *others], np.int64 if x.dtype.kind == "i" else np.float64)
    for index, one in enumerate(frames):
        signal[index * hop_length :][:length] += one
    return (signal.T if axis else signal).astype(x.dtype)


def _overlap_add_examples(draw: Draw) -> dict[str, object]:
    axis, others, hop_length = draw.choice(-1, 0), draw.shape(0, 2), draw.integer(1, 4)
    length, count = draw.size(hop_length, 9), draw.size()
    x = draw.tensor([*others, length, count] if axis else [count, length, *others], low=-4, high=4, step=0.25)
    return {"x": x, "hop_length": hop_length, "axis": axis}


@converter("overlap_add", reference=overlap_add_reference, examples=_overlap_add_examples, traits=[Carries()])
def overlap_add(net: Net, x: Tensor, *, hop_length: int, axis: int) -> Tensor:
    """Each sample gathers from the few frames that can reach it."""
    _check(x.ndim, 2, axis, hop_length)
    x = x if axis else x.moveaxis(1, -1).moveaxis(0, -1)
    *others, length, count = x.sizes
    samples = net.arange((count - 1) * hop_length + length)
    frames = samples // hop_length - net.arange((length - 1) // hop_length + 1).unsqueeze(1)
    offsets = samples - frames * hop_length
    reaches = (frames > -1) & (frames < count) & (offsets < length)
    flat = x.reshape([*others, length * count])
    terms = net.gather(flat, net.where(reaches, offsets * count + frames, 0).to(np.int32), -1)
    terms = net.where(reaches, terms.to(np.float32) if x.is_float else terms, 0)
    signal = net.reduce(terms, trt.ReduceOperation.SUM, [-2]).to(x.dtype)
    return signal if axis else signal.moveaxis(-1, 0)
