"""Settles the attributes that a model gives as tensors: constants become values, and the rest go into slots."""

from typing import Any, NamedTuple

import numpy as np

from trtx import Converter, Op
from trtx_paddle._files import Damage
from trtx_paddle._program import VAR_TYPES, Variable
from trtx_paddle._value import INT64, Builder, Value


class _Slots(NamedTuple):
    """Where an op takes an attribute at run time: as one tensor, or as a tensor for each element."""

    whole: str = ""
    items: str = ""
    stand_in: object = None
    """For an attribute that must be there even so."""


_RUN_TIME = {
    ("affine_grid", "output_shape"): _Slots("OutputShape"),
    ("clip", "max"): _Slots("Max", stand_in=float(np.finfo(np.float32).max)),
    ("clip", "min"): _Slots("Min", stand_in=float(np.finfo(np.float32).min)),
    ("concat", "axis"): _Slots("AxisTensor"),
    ("expand_v2", "shape"): _Slots("Shape", "expand_shapes_tensor"),
    ("fill_any_like", "value"): _Slots("ValueTensor"),
    ("fill_constant", "shape"): _Slots("ShapeTensor", "ShapeTensorList"),
    ("fill_constant", "value"): _Slots("ValueTensor"),
    ("gather", "axis"): _Slots("Axis"),
    ("one_hot_v2", "depth"): _Slots("depth_tensor"),
    ("pad3d", "paddings"): _Slots("Paddings", stand_in=[0] * 6),
    ("reshape2", "shape"): _Slots("Shape", "ShapeTensor"),
    ("roll", "shifts"): _Slots("ShiftsTensor"),
    ("scale", "scale"): _Slots("ScaleTensor"),
    ("sequence_mask", "maxlen"): _Slots("MaxLenTensor"),
    ("split", "axis"): _Slots("AxisTensor"),
    ("split", "sections"): _Slots(items="SectionsTensorList"),
    ("tile", "repeat_times"): _Slots("RepeatTimes", "repeat_times_tensor"),
    ("top_k_v2", "k"): _Slots("K"),
    ("unsqueeze2", "axes"): _Slots("AxesTensor", "AxesTensorList"),
    **{
        (op, "shape"): _Slots("ShapeTensor", "ShapeTensorList")
        for op in ("gaussian_random", "randint", "uniform_random")
    },
    **{("set_value", name): _Slots(items=f"{name.title()}TensorList") for name in ("starts", "ends", "steps")},
    **{
        (op, name): _Slots(f"{name.title()}Tensor", f"{name.title()}TensorList")
        for op in ("slice", "strided_slice")
        for name in ("starts", "ends", "strides")
    },
}
_TRANSPOSED = ("conv2d_transpose", "depthwise_conv2d_transpose")
_REAL = {"dropout_prob", "max", "min", "pad_value", "scale", "value"}


def settle(op: Op, builder: Builder, converter: Converter | None) -> Op:
    inputs, attrs = dict(op.inputs), dict[str, Any](op.attrs)
    for name, variable in op.attrs.items():
        if not isinstance(variable, Variable):
            continue
        if builder.constants.holds(variable.names):
            values = [item for tensor in variable.names for item in builder.constants[tensor].ravel().tolist()]
            if name not in _REAL:  # Paddle passes some counts and axes as floats
                values = [int(value) if isinstance(value, float) and value.is_integer() else value for value in values]
            attrs[name] = values if variable.is_list or len(values) != 1 else values[0]
            continue
        # With no classic slot, a converter can take it as `NAME_tensor`. Otherwise the core reports the slot.
        slots = _RUN_TIME.get((op.type, name)) or _spare_slot(name, converter)
        slot, tensors = _place(variable, slots, builder)
        inputs[slot] = tuple(tensor.name for tensor in tensors)
        del attrs[name]
        if slots.stand_in is not None:
            attrs[name] = slots.stand_in
    if op.type == "assign_value" and "shape" not in attrs:  # JSON's full_int_array
        attrs["shape"] = [len(attrs["values"])]
    elif op.type == "set_value" and (target := inputs["Input"][0]) in builder.types:
        attrs.setdefault("dtype", VAR_TYPES[builder.types[target].dtype.name])
    elif op.type == "slice" and attrs.get("decrease_axis") and _is_declared_as_vector(op, builder):
        attrs["keeps_an_axis"] = True
    op = Op(op.type, inputs, op.outputs, attrs)
    return _cut_to_size(op, builder) if op.type in _TRANSPOSED and "OutputSizeTensor" in inputs else op


def _is_declared_as_vector(op: Op, builder: Builder) -> bool:
    """Before Paddle 2.6, `x[0]` of a vector was a vector too, and files from then rely on that."""
    return any(name in builder.types and builder.types[name].shape == (1,) for name in op.writes)


def _cut_to_size(op: Op, builder: Builder) -> Op:
    """A transposed convolution with a computed output size: its largest output, of which that is the first part."""
    attrs: dict[str, Any] = {"strides": [1, 1], **op.attrs}
    attrs["output_padding"] = [stride - 1 for stride in attrs["strides"]]
    inputs = {slot: [builder.value(name) for name in names] for slot, names in op.inputs.items()}
    ends = [size.name for size in inputs.pop("OutputSizeTensor")]
    largest = builder.add(op.type, inputs, None, "Output", **attrs)
    axes = [1, 2] if attrs.get("data_format") == "NHWC" else [2, 3]
    window = {"axes": axes, "starts": [0, 0]}
    return Op("slice", {"Input": largest.name, "EndsTensor": ends}, {"Out": op.outputs["Output"]}, window)


def _spare_slot(attribute: str, converter: Converter | None) -> _Slots:
    if converter and (slot := converter.schema.slot(f"{attribute}_tensor")):
        return _Slots(items=slot.name) if slot.many else _Slots(slot.name)
    return _Slots(f"{attribute.title().replace('_', '')}Tensor")


def _place(variable: Variable, slots: _Slots, builder: Builder) -> tuple[str, list[Value]]:
    tensors = [builder.value(name) for name in variable.names]
    if variable.itemised:
        if slots.items:
            return slots.items, tensors
        parts = [tensor.cast(INT64).reshape(1) for tensor in tensors]
        return slots.whole, [builder.add("concat", {"X": parts}, INT64, "Out")]
    if slots.items and tensors[0].name in builder.stacked:  # apart, its constant elements stay constants
        return slots.items, [builder.value(name) for name in builder.stacked[tensors[0].name]]
    if slots.whole:
        return slots.whole, tensors
    length = (tensors[0].shape or (1,))[0]
    if not 0 < length <= 1024:
        raise Damage(f"the list {tensors[0].name!r} has the length {length}")
    return slots.items, [tensors[0].item(index) for index in range(length)] if length > 1 else tensors
