"""Cuts a tensor into parts along one axis."""

from collections.abc import Sequence

import numpy as np

from trtx import Array, Draw, Net, Size, Tensor, TensorType, Unsupported, converter
from trtx.ext import Apart, Computes, Moves, forms

_NO_PARTS = "give either sections or a positive num"


def split_reference(
    x: Array,
    axis_tensor: Array | None = None,
    sections_tensor_list: list[Array] | None = None,
    *,
    sections: Sequence[int] = (),
    num: int = 0,
    axis: int = 0,
) -> list[Array]:
    if axis_tensor is not None:
        axis = axis_tensor.item()
    if sections_tensor_list:
        sections = [section.item() for section in sections_tensor_list]
    if not -x.ndim <= axis < x.ndim:
        raise ValueError(f"axis {axis} is out of range for a tensor of rank {x.ndim}")
    size = x.shape[axis]
    if not sections:
        if num < 1:
            raise ValueError(_NO_PARTS)
        if size % num:
            raise ValueError(f"a size of {size} cannot be split into {num} equal parts")
        return np.split(x, num, axis)
    rest = size - sum(section for section in sections if section != -1)
    lengths = [rest if section == -1 else section for section in sections]
    if list(sections).count(-1) > 1 or min(lengths) < 0 or sum(lengths) != size:
        raise ValueError(f"the sections {list(sections)} do not add up to the size {size}; one of them may be -1")
    return np.split(x, np.cumsum(lengths[:-1], dtype=np.int64), axis)


def _examples(draw: Draw) -> dict[str, object]:
    shape = draw.shape(1, 4)
    axis, count = draw.integer(0, len(shape) - 1), draw.integer(1, 4)  # Paddle's kernel misreads a negative axis
    arguments: dict[str, object] = {"axis": axis} if draw.boolean() else {"axis_tensor": np.array([axis], np.int32)}
    if draw.boolean():
        shape[axis] = draw.size(count, 4 * count, multiple=count)
        arguments["num"] = count
    else:
        sections = [draw.integer(1, 3) for _ in range(count)]
        shape[axis] = sum(sections)
        if draw.boolean():
            shape[axis] = draw.size(sum(sections), sum(sections) + 4)
            sections[draw.axis(count)] = -1
        arguments["sections"] = sections
        if draw.boolean():
            arguments["sections"] = [-1] * count
            arguments["sections_tensor_list"] = [np.array([section], np.int32) for section in sections]
    return {"x": draw.tensor(shape, draw.choice("float32", "int32", "int64", "bool")), **arguments}


def _form(
    x: TensorType,
    axis_tensor: TensorType | None,
    sections_tensor_list: list[TensorType] | None,
    *,
    sections: Sequence[int],
    num: int,
    axis: int,
) -> forms.Parts | None:
    given = [tensor.value for tensor in sections_tensor_list or () if tensor.value is not None]
    along = axis if axis_tensor is None else axis_tensor.value
    if along is None or len(given) < len(sections_tensor_list or ()):
        return None
    axis = int(np.asarray(along).item()) % x.ndim
    if x.shape[axis] < 0:
        return None
    parts = split_reference(np.arange(x.shape[axis]), None, given, sections=sections, num=num)
    if not all(map(len, parts)):
        return None
    return forms.Parts("X", axis, tuple(range(part[0], part[-1] + 1) for part in parts))


def _cut(x: TensorType, axis_tensor: TensorType | None, *lengths: object, axis: int) -> Sequence[int]:
    along = axis if axis_tensor is None else axis_tensor.value
    return range(x.ndim) if along is None else [int(np.asarray(along).item())]


@converter(
    "split",
    reference=split_reference,
    slots={"axis_tensor": "AxisTensor"},
    examples=_examples,
    limits="An axis given as a tensor must be a constant. Layers cannot split int8 or uint8.",
    traits=[Moves(keeps_all=True), Computes(_form), Apart.but(_cut)],
)
def split(
    net: Net,
    x: Tensor,
    axis_tensor: Tensor | None = None,
    sections_tensor_list: list[Tensor] | None = None,
    *,
    sections: Sequence[Size],
    num: int,
    axis: int,
) -> list[Tensor]:
    if axis_tensor is not None:
        axis = axis_tensor.constant("the axis").item()
    if sections_tensor_list:
        sections = [section.items()[0] for section in sections_tensor_list]
    if not x.ndim:
        raise ValueError("a 0-d tensor cannot be split")
    if x.dtype.name in ("uint8", "int8"):
        raise Unsupported(f"TensorRT does not slice {x.dtype.name}")
    size = x.size(axis)
    lengths = _from_sections(net, size, sections) if sections else _equal_parts(net, size, num)
    if len(lengths) == 1:
        return [x]
    return [x.slice(axis, sum(lengths[:index]), length) for index, length in enumerate(lengths)]


def _equal_parts(net: Net, size: Size, num: int) -> list[Size]:
    if num < 1:
        raise ValueError(_NO_PARTS)
    net.require(net.equal(size % num, 0), f"the size of the axis cannot be split into {num} equal parts")
    return [size // num] * num


def _from_sections(net: Net, size: Size, sections: Sequence[Size]) -> list[Size]:
    lengths = list(sections)
    open_ended = [index for index, section in enumerate(sections) if isinstance(section, int) and section < 0]
    if len(open_ended) > 1 or any(sections[index] != -1 for index in open_ended):
        raise ValueError("only one of the sections may be negative, and it must be -1")
    if open_ended:
        rest = lengths[open_ended[0]] = size - (sum(sections) + 1)
        net.require(rest > -1, "the sections add up to more than the size of the axis")
    else:
        net.require(net.equal(sum(sections), size), "the sections do not add up to the size of the axis")
    return lengths
