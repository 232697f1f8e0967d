"""The launches of selecting.cu."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from trtx import TensorType, Unsupported
from trtx.ext import Buffer, Kernel, KernelCall, Launch, Scratch
from trtx_kernels._source import BLOCK, c_type, instance, source, struct, takes_any

_AXES = 9
_SOURCE = source("blocks.cu", "selecting.cu")


def _broadcast(mask: Sequence[int], x: Sequence[int]) -> np.void:
    shape = np.broadcast_shapes(tuple(mask), tuple(x))
    padded = [[1] * (_AXES - len(sizes)) + list(sizes) for sizes in (shape, mask, x)]
    steps = [(size != 1) * math.prod(sizes[at + 1 :]) for sizes in padded[1:] for at, size in enumerate(sizes)]
    return struct([*padded[0], *steps, len(shape), math.prod(shape)])


def picking(
    call: KernelCall, mask: Buffer | Scratch, mask_type: str, shapes: Sequence[Sequence[int]], write: str, *tensors: Any
) -> list[Launch]:
    """`shapes` are those of the mask and of what it picks from. `write` takes the `tensors` as well."""
    rounds = -(-math.prod(np.broadcast_shapes(*map(tuple, shapes))) // BLOCK)
    blocks, shape = max(min(rounds, 2 * call.multiprocessors, BLOCK), 1), _broadcast(*shapes)
    tallies = Scratch(4 * blocks)
    return [
        Launch(f"count_picked<{mask_type}>", [blocks], [BLOCK], [mask, tallies, shape]),
        Launch(write, [blocks], [BLOCK], [mask, tallies, call.count, *tensors, shape]),
    ]


def _takes(*tensors: TensorType) -> None:
    shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    takes_any(*tensors, TensorType(bool, shape))
    if len(shape) > _AXES:
        raise Unsupported(f"it takes at most {_AXES} axes")


def _where_index(call: KernelCall, mask: Buffer) -> list[Launch]:
    write = instance("write_coordinates", mask)
    return picking(call, mask, c_type(mask), [mask.shape, ()], write, *call.outputs["Out"])


def _masked_select(call: KernelCall, x: Buffer, mask: Buffer) -> list[Launch]:
    (out,) = call.outputs["Y"]
    return picking(call, mask, "bool", [mask.shape, x.shape], instance("write_elements", x, out), x, out)


KERNELS = [
    Kernel("where_index", _SOURCE, _takes, _where_index),
    Kernel("masked_select", _SOURCE, _takes, _masked_select),
]
