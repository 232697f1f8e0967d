"""The inverse of each matrix of a batch."""

import numpy as np

from trtx import Array, Draw, Net, Tensor, Unsupported, converter
from trtx.ext import Smooth

_LARGEST = 4  # the layers grow with the size, so they serve only the matrices of geometry
_NOT_SQUARE = "the last two axes must have one size"
_SINGULAR = "a matrix is singular"


def inverse_reference(input: Array) -> Array:
    if input.ndim < 2 or input.shape[-1] != input.shape[-2]:
        raise ValueError(_NOT_SQUARE)
    try:
        return np.linalg.inv(input.astype(np.float64)).astype(input.dtype)
    except np.linalg.LinAlgError:
        raise ValueError(_SINGULAR) from None


def _examples(draw: Draw) -> dict[str, object]:
    size = draw.integer(1, _LARGEST + 2)
    return {"input": draw.tensor([*draw.shape(0, 1 if size < 3 else 0), size, size], low=-4, high=4)}


@converter(
    "inverse",
    reference=inverse_reference,
    outputs=("Output",),
    examples=_examples,
    wide=("Input", "Output"),
    limits=f"Matrices of more than {_LARGEST} rows, or of a dynamic size, run as a kernel.",
    traits=[Smooth()],
)
def inverse(net: Net, input: Tensor) -> Tensor:
    """By Gauss-Jordan elimination, with the largest pivot of each column."""
    net.require(input.ndim > 1, _NOT_SQUARE)
    size = input.fixed(-1, "the size of the matrices")
    net.require(net.equal(input.size(-2), size), _NOT_SQUARE)
    if not 0 < size <= _LARGEST:
        raise Unsupported(f"its layers take matrices of 1 to {_LARGEST} rows")
    matrices = input.to(np.float32).reshape([-1, size, size])
    both = net.concat([matrices, net.constant(np.eye(size), np.float32).expand(matrices.sizes)], 2)
    rows = [both.slice(1, index, 1) for index in range(size)]
    for step in range(size):
        for other in range(step + 1, size):
            own, its = rows[step], rows[other]
            is_larger = abs(its.slice(2, step, 1)) > abs(own.slice(2, step, 1))
            rows[step], rows[other] = net.where(is_larger, its, own), net.where(is_larger, own, its)
        pivot = rows[step].slice(2, step, 1)
        net.check(~net.equal(pivot, 0), _SINGULAR)
        unit = rows[step] / pivot
        rows = [unit if index == step else row - row.slice(2, step, 1) * unit for index, row in enumerate(rows)]
    return net.concat(rows, 1).slice(2, size, size).reshape(input.sizes)
