"""The only ops on complex tensors. A loader splits those into two real ones, and joins them for a model's outputs."""

import numpy as np

from trtx import Array, Net, Tensor, Unsupported, converter

_NO_LAYERS = "TensorRT has no complex numbers"
_LIMITS = "Runs as a kernel, on complex64."


def as_complex_reference(x: Array) -> Array:
    if x.shape[-1:] != (2,):
        raise ValueError("the last axis must have the size 2")
    parts = np.ascontiguousarray(x, np.promote_types(x.dtype, np.float32))
    return parts.view(np.result_type(parts.dtype, np.complex64))[..., 0]


@converter(
    "as_complex",
    reference=as_complex_reference,
    examples=lambda draw: {"x": draw.tensor([*draw.shape(0, 3), 2])},
    wide=("X",),
    limits=_LIMITS,
)
def as_complex(net: Net, x: Tensor) -> Tensor:
    raise Unsupported(_NO_LAYERS)


def as_real_reference(x: Array) -> Array:
    if x.dtype.kind != "c":
        raise ValueError(f"X must be complex, not {x.dtype.name}")
    return np.stack([x.real, x.imag], -1)


@converter(
    "as_real",
    reference=as_real_reference,
    examples=lambda draw: {"x": draw.tensor(draw.shape(0, 3), "complex64")},
    wide=("Out",),
    limits=_LIMITS,
)
def as_real(net: Net, x: Tensor) -> Tensor:
    raise Unsupported(_NO_LAYERS)
