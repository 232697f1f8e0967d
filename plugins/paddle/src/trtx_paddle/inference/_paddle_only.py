"""The calls that concern only Paddle's own runtime. Each has no effect, or is refused because it changes results."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from trtx import TrtxError
from trtx_paddle.inference._options import NO_CALIBRATION, NO_PACKED_SEQUENCES

T = TypeVar("T")
NO_INNER_TENSORS = "trtx shows no inner tensors here. Use trtx.compile(trtx.load(model).with_outputs(names))."


def hint(self: object, *args: Any, **kwargs: Any) -> None:
    """Tunes Paddle's own runtime and changes no result, so it has no effect."""


def refused(why: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise TrtxError(why)

    return refuse


def _other_hardware(name: str) -> Callable[..., NoReturn]:
    return refused(f"trtx runs only on TensorRT and NVIDIA's GPUs, so it cannot use {name}. Call enable_use_gpu.")


def _always(answer: T) -> Callable[..., T]:
    def get(self: object) -> T:
        return answer

    return get


class PaddleOnly:
    """A base of `Config`."""

    enable_memory_optim = enable_tensorrt_memory_optim = enable_new_ir = enable_new_executor = enable_cinn = hint
    enable_mkldnn = disable_mkldnn = set_mkldnn_cache_capacity = set_mkldnn_op = disable_mkldnn_fc_passes = hint
    enable_onednn = disable_onednn = set_onednn_cache_capacity = set_onednn_op = disable_onednn_fc_passes = hint
    set_bfloat16_op = disable_onnxruntime = enable_ort_optimization = exp_sparse_conv_using_buffer = hint
    set_optimization_level = set_tensorrt_optimization_level = exp_enable_use_cutlass = hint
    switch_ir_debug = switch_specify_input_names = enable_profile = enable_tensorrt_inspector = hint
    enable_save_optim_model = use_optimized_model = enable_custom_passes = exp_enable_mixed_precision_ops = hint
    enable_tensorrt_explicit_quantization = exp_disable_tensorrt_dynamic_shape_ops = hint

    enable_mkldnn_int8 = enable_onednn_int8 = enable_quantizer = quantizer_config = refused(NO_CALIBRATION)
    enable_mkldnn_bfloat16 = enable_onednn_bfloat16 = refused(
        "trtx has no oneDNN. For bf16, pass PrecisionType.Bfloat16 to enable_use_gpu."
    )
    exp_specify_tensorrt_subgraph_precision = refused(
        "trtx runs a model in one precision, but for the ops that exp_disable_mixed_precision_ops keeps in fp32."
    )
    enable_tensorrt_varseqlen = refused(NO_PACKED_SEQUENCES)
    mark_trt_engine_outputs = refused(NO_INNER_TENSORS)
    to_native_config = refused("trtx has no NativeConfig. Give the Config itself to create_predictor.")
    dist_config = set_dist_config = refused("trtx runs a model on one GPU. Make a predictor for each.")
    enable_tensorrt_dla = _other_hardware("a DLA")
    enable_xpu = set_xpu_config = set_xpu_device_id = xpu_config = _other_hardware("an XPU")
    enable_ipu = set_ipu_config = set_ipu_custom_info = load_ipu_config = _other_hardware("an IPU")
    enable_custom_device = enable_dlnne = _other_hardware("another maker's device")
    enable_lite_engine = enable_opencl = nnadapter = _other_hardware("Paddle Lite")
    enable_onnxruntime = _other_hardware("ONNX Runtime")
    enable_openvino_engine = _other_hardware("OpenVINO")

    mkldnn_enabled = mkldnn_int8_enabled = onednn_enabled = onednn_int8_enabled = new_ir_enabled = _always(False)
    lite_engine_enabled = use_opencl = onnxruntime_enabled = openvino_engine_enabled = use_xpu = _always(False)
    tensorrt_dla_enabled = tensorrt_varseqlen_enabled = tensorrt_inspector_enabled = _always(False)
    tensorrt_explicit_quantization_enabled = specify_input_name = _always(False)
    tensorrt_optimization_level = _always(3)
    fraction_of_gpu_memory_for_pool = _always(0.0)
    xpu_device_id = _always(0)


XpuConfig = _other_hardware("an XPU")
convert_to_mixed_precision = refused(
    "trtx needs no converted file. Give it the fp32 model, and PrecisionType.Half as the precision_mode."
)
