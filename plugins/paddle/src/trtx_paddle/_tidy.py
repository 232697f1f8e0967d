"""Fits an op to its converter's schema, dropping only what cannot change the result."""

import re
from collections.abc import Container

from trtx import Converter, Op

_BOOKKEEPING = re.compile(
    # The framework's own notes, and hints on where and how to run.
    r"op_(role|role_var|namescope|callstack|device)|struct_name|name|origin_id|stop_gradient|persistable|trainable"
    r"|use_(cudnn|mkldnn|onednn|quantizer|addto|xpu|gpudnn)|(mkldnn|onednn)_data_type|exhaustive_search"
    r"|workspace_size_MB|force_cpu|place|(dst_)?place_type|[xy]_data_format|im2col_step|infer_flags|inplace"
    r"|ipu_(index|stage)|(op_)?dist_attr|chunk_id|@\w+@|support_int8"
    # Training.
    r"|is_test|momentum|moving_rate|(dropout_)?(fix_)?seed|is_sparse|is_distributed|remote_prefetch|grad_inplace|trainer_id"
    r"|epmap|height_sections|table_names|table_class|entry|entry_config"
    # What quantisation tools observed.
    r"|with_quant_attr|skip_quant|quantization_type|(activation|weight)_bits|out_threshold|\w+\d_threshold"
)
_BOOKKEEPING_OF = {
    "argsort": {"stable"},  # the converter's sort is always stable
    "cast": {"in_dtype"},
    "create_array": {"dtype"},
    "gather": {"overwrite"},  # for the gradient
    "lookup_table": {"slot"},
    "lookup_table_v2": {"slot"},
    "repeat_interleave": {"output_size"},  # a hint
    "softmax": {"data_format"},
    "transpose": {"data_format"},
    "transpose2": {"data_format"},
    # Paddle's CPU kernels ignore these.
    "hard_swish": {"threshold", "scale", "offset"},
    "relu6": {"threshold"},
    "swish": {"beta"},
}
_NEUTRAL: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("fuse_activation", "fuse_activation_type"), ("",)),
    "fuse_brelu_threshold": (6.0,),
    "head_number": (1,),
    "in_dtype": (-1,),
    "out_dtype": (-1,),
    **dict.fromkeys(("fuse_alpha", "fuse_beta", "fuse_activation_alpha", "fuse_activation_beta"), (0.0,)),
    **dict.fromkeys(("fuse_relu", "fuse_brelu", "fuse_with_relu", "fuse_relu_before_depthwise_conv"), (False,)),
    **dict.fromkeys(("fuse_residual_connection", "force_fp32_output"), (False,)),
    **dict.fromkeys(("Scale_in", "Scale_in_eltwise", "Scale_out", "Scale_x", "Scale_y", "Scale_weights"), (1.0, [1.0])),
    **dict.fromkeys(("scale_x", "scale_y", "scale_out", "fuse_activation_scale"), (1.0, [1.0])),
    "fused_output_scale": (1.0,),
    **{f"fused_{what}_{slot}": ([],) for what in ("reshape", "transpose") for slot in ("X", "Y", "Out")},
}
_TRAINING_SLOTS = {"MomentumTensor", "Seed", "InAccum", "InState"}
_MAIN_SLOTS = ("Out", "Output", "Y", "Result", "Boxes", "out")


def tidy(op: Op, converter: Converter | None, needed: Container[str]) -> Op:
    inputs = {
        slot: names
        for slot, names in op.inputs.items()
        if slot not in _TRAINING_SLOTS or (converter and converter.schema.slot(slot))
    }
    known = converter.schema.attrs if converter else {}
    attrs = {
        name: value
        for name, value in op.attrs.items()
        if (name in known or not _is_harmless(op, name, value)) and not _is_default_layout(name, value, known)
    }
    if "is_test" in known:  # old files omit it
        attrs.setdefault("is_test", True)
    return Op(op.type, inputs, _outputs(op, converter, needed), attrs)


def _is_harmless(op: Op, name: str, value: object) -> bool:
    if _BOOKKEEPING.fullmatch(name) or name in _BOOKKEEPING_OF.get(op.type, ()):
        return True
    if name == "bit_length":  # noted on the ops that were quantised
        return "quantization_type" in op.attrs
    if name == "axis":  # some releases give it to ops that only broadcast as NumPy does
        return value == -1 and op.type.startswith(("logical_", "bitwise_", "elementwise_"))
    return value in _NEUTRAL.get(name, ())


def _is_default_layout(name: str, value: object, known: dict[str, object]) -> bool:
    return name in ("data_format", "data_layout") and value == "AnyLayout" and isinstance(known.get(name, ""), str)


def _outputs(op: Op, converter: Converter | None, needed: Container[str]) -> dict[str, tuple[str, ...]]:
    order = (*(converter.outputs if converter else ()), *_MAIN_SLOTS)
    slots = sorted(op.outputs, key=lambda slot: order.index(slot) if slot in order else len(order))
    if converter:
        computed = converter.outputs or [slot for slot in slots if slot not in converter.ignores][:1]
        slots = [slot for slot in slots if slot in computed or any(name in needed for name in op.outputs[slot])]
    return {slot: op.outputs[slot] for slot in slots}
