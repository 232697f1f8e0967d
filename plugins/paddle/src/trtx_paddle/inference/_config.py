"""`Config`, with the signatures and defaults of Paddle 2.6, and the names that Paddle 3 adds."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from trtx import TrtxError
from trtx.ext import Range
from trtx_paddle.inference._enums import PrecisionType
from trtx_paddle.inference._options import NO_CALIBRATION, NO_PACKED_SEQUENCES, Options
from trtx_paddle.inference._paddle_only import PaddleOnly, hint, refused

PathLike = str | os.PathLike[str]
Shapes = Mapping[str, Sequence[int]]


class PassBuilder:
    """A list of names. trtx runs none of Paddle's passes."""

    def __init__(self, options: Options) -> None:
        self._options = options

    def all_passes(self) -> list[str]:
        return list(self._options.passes)

    def set_passes(self, names: Iterable[str]) -> None:
        names = tuple(names)
        if quantising := [name for name in names if "quantize" in name or "bfloat16" in name or "mixed" in name]:
            raise TrtxError(f"trtx cannot run Paddle's {quantising[0]}, which changes results. Set precision_mode.")
        self._options.passes = names

    def append_pass(self, name: str) -> None:
        self.set_passes([*self._options.passes, name])

    def insert_pass(self, index: int, name: str) -> None:
        self.set_passes([*self._options.passes[:index], name, *self._options.passes[index:]])

    def delete_pass(self, name: str) -> None:
        self.set_passes(other for other in self._options.passes if other != name)

    turn_on_debug = hint


class Config(PaddleOnly):
    """Takes a model's graph and weights files, its folder, its folder and the prefix of its files, or a `Config`."""

    Precision = PrecisionType
    Float32, Int8, Half, Bfloat16 = PrecisionType

    def __init__(self, model: "PathLike | Config | None" = None, params: PathLike | None = None, /) -> None:
        self._options: Options = dataclasses.replace(model._options) if isinstance(model, Config) else Options()
        if model is not None and not isinstance(model, Config):
            self.set_model(model, params)

    def set_model(self, model: PathLike, params: PathLike | None = None, /) -> None:
        options = self._options
        options.model_dir, options.prog_file, options.params_file, options.buffers = "", "", "", None
        if params is None:
            options.model_dir = os.fspath(model)
        elif Path(model).is_dir():
            prefix = Path(model, params)
            found = [file for file in (f"{prefix}.json", f"{prefix}.pdmodel") if Path(file).is_file()]
            # The loader refuses a prefix that stands for both.
            options.prog_file = str(prefix) if len(found) > 1 else next(iter(found), f"{prefix}.pdmodel")
            options.params_file = f"{prefix}.pdiparams"
        else:
            options.prog_file, options.params_file = os.fspath(model), os.fspath(params)

    def set_prog_file(self, path: PathLike, /) -> None:
        self._options.prog_file = os.fspath(path)

    def set_params_file(self, path: PathLike, /) -> None:
        self._options.params_file = os.fspath(path)

    def set_model_buffer(self, prog: bytes, prog_size: int, params: bytes, params_size: int, /) -> None:
        self._options.buffers = bytes(prog[:prog_size]), bytes(params[:params_size])

    def enable_use_gpu(
        self, memory_pool_init_size_mb: int, device_id: int = 0, precision_mode: PrecisionType = PrecisionType.Float32
    ) -> None:
        options = self._options
        options.use_gpu, options.device_id, options.gpu_precision = True, device_id, _precision(precision_mode)
        options.memory_pool_mb = memory_pool_init_size_mb

    def disable_gpu(self) -> None:
        """trtx has no CPU back end. The model still runs on its device, in fp32 as Paddle's CPU would."""
        self._options.use_gpu, self._options.tensorrt, self._options.gpu_precision = False, False, PrecisionType.Float32

    def enable_tensorrt_engine(
        self,
        workspace_size: int = 1 << 30,
        max_batch_size: int = 1,
        min_subgraph_size: int = 3,
        precision_mode: PrecisionType = PrecisionType.Float32,
        use_static: bool = False,
        use_calib_mode: bool = True,
        use_cuda_graph: bool = False,
    ) -> None:
        """`workspace_size` has no effect: sizes that suit Paddle's small subgraphs do not hold a whole model."""
        precision, options = _precision(precision_mode), self._options
        if precision is PrecisionType.Int8 and use_calib_mode:
            raise TrtxError(NO_CALIBRATION)
        options.tensorrt, options.tensorrt_precision, options.use_static = True, precision, use_static
        options.max_batch_size, options.min_subgraph_size = max_batch_size, min_subgraph_size

    def set_trt_dynamic_shape_info(
        self,
        min_input_shape: Shapes | None = None,
        max_input_shape: Shapes | None = None,
        optim_input_shape: Shapes | None = None,
        disable_trt_plugin_fp16: bool = False,
    ) -> None:
        low, best, high = min_input_shape or {}, optim_input_shape or {}, max_input_shape or {}
        self._options.ranges = {
            name: Range(tuple(low.get(name, ())), tuple(best.get(name, ())), tuple(high.get(name, ())))
            for name in (*low, *best, *high)
        }

    def collect_shape_range_info(self, path: PathLike, /) -> None:
        if not os.fspath(path):
            raise TrtxError("collect_shape_range_info needs the path of a file to write.")
        self._options.collect_path = os.fspath(path)

    def enable_tuned_tensorrt_dynamic_shape(
        self, shape_range_info_path: PathLike = "", allow_build_at_runtime: bool = True
    ) -> None:
        self._options.tuned_path = os.fspath(shape_range_info_path)
        self._options.build_at_runtime = allow_build_at_runtime

    def set_optim_cache_dir(self, path: PathLike, /) -> None:
        self._options.cache_dir = os.fspath(path)

    def exp_disable_tensorrt_ops(self, ops: Iterable[str], /) -> None:
        self._options.disabled_ops |= frozenset(ops)

    def exp_disable_mixed_precision_ops(self, ops: Iterable[str], /) -> None:
        self._options.keep_fp32 = frozenset(ops)

    def exp_disable_tensorrt_subgraph(self, tensors: Iterable[str], /) -> None:
        """Paddle runs the ops that write these tensors outside TensorRT, in fp32. trtx keeps them in fp32."""
        self._options.tensorrt_fp32 |= frozenset(tensors)

    def enable_low_precision_io(self, x: bool = True) -> None:
        if x:
            raise TrtxError("Inputs and outputs keep the model's own types in trtx. Remove enable_low_precision_io.")

    def pass_builder(self) -> PassBuilder:
        return PassBuilder(self._options)

    def delete_pass(self, name: str, /) -> None:
        self.pass_builder().delete_pass(name)

    def switch_ir_optim(self, x: bool = True) -> None:
        self._options.ir_optim = bool(x)

    def switch_use_feed_fetch_ops(self, x: bool = True) -> None:
        self._options.feed_fetch_ops = bool(x)

    def disable_glog_info(self) -> None:
        self._options.glog_info = False

    def set_cpu_math_library_num_threads(self, count: int, /) -> None:
        self._options.cpu_threads = count

    def model_dir(self) -> str:
        return self._options.model_dir

    def prog_file(self) -> str:
        return self._options.prog_file

    def params_file(self) -> str:
        return self._options.params_file

    def model_from_memory(self) -> bool:
        return self._options.buffers is not None

    def use_gpu(self) -> bool:
        return bool(self._options.use_gpu)

    def gpu_device_id(self) -> int:
        return self._options.device_id

    def memory_pool_init_size_mb(self) -> int:
        return self._options.memory_pool_mb

    def tensorrt_engine_enabled(self) -> bool:
        return self._options.tensorrt

    def tensorrt_precision_mode(self) -> PrecisionType:
        return self._options.tensorrt_precision

    def tensorrt_dynamic_shape_enabled(self) -> bool:
        return bool(self._options.ranges)

    def tuned_tensorrt_dynamic_shape(self) -> bool:
        return self._options.tuned_path is not None

    def trt_allow_build_at_runtime(self) -> bool:
        return self.tuned_tensorrt_dynamic_shape() and self._options.build_at_runtime

    def shape_range_info_collected(self) -> bool:
        return bool(self._options.collect_path)

    def shape_range_info_path(self) -> str:
        return self._options.collect_path or self._options.tuned_path or ""

    def ir_optim(self) -> bool:
        return self._options.ir_optim

    def use_feed_fetch_ops_enabled(self) -> bool:
        return self._options.feed_fetch_ops

    def glog_info_disabled(self) -> bool:
        return not self._options.glog_info

    def cpu_math_library_num_threads(self) -> int:
        return self._options.cpu_threads

    def summary(self) -> str:
        return "\n".join(f"{name}: {value!r}" for name, value in vars(self._options).items() if name != "buffers")


class InternalUtils:
    @staticmethod
    def disable_tensorrt_half_ops(config: Config, ops: Iterable[str], /) -> None:
        config._options.tensorrt_fp32 |= frozenset(ops)

    set_transformer_posid = set_transformer_maskid = refused(NO_PACKED_SEQUENCES)


def _precision(mode: PrecisionType) -> PrecisionType:
    try:
        return PrecisionType(int(mode))  # Paddle's own enumeration converts too
    except (TypeError, ValueError):
        raise TrtxError(f"precision_mode must be a PrecisionType, such as PrecisionType.Half, not {mode!r}.") from None
