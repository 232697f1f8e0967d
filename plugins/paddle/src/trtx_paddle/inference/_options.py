"""What a `Config` has been told."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from trtx.ext import Range
from trtx_paddle.inference._enums import PrecisionType

NO_CALIBRATION = (
    "trtx does not calibrate models for int8. Quantise the model with PaddleSlim, and pass use_calib_mode=False; "
    "or use PrecisionType.Half."
)
NO_PACKED_SEQUENCES = "trtx does not take packed sequences. Give padded inputs, and remove this call."


@dataclass
class Options:
    """Fields are replaced, never changed in place, so a shallow copy stands alone."""

    model_dir: str = ""
    prog_file: str = ""
    params_file: str = ""
    buffers: tuple[bytes, bytes] | None = None

    use_gpu: bool | None = None
    """None until the program says."""
    device_id: int = 0
    memory_pool_mb: int = 100
    gpu_precision: PrecisionType = PrecisionType.Float32
    keep_fp32: frozenset[str] = frozenset()

    tensorrt: bool = False
    tensorrt_precision: PrecisionType = PrecisionType.Float32
    max_batch_size: int = 1
    min_subgraph_size: int = 3
    disabled_ops: frozenset[str] = frozenset()
    tensorrt_fp32: frozenset[str] = frozenset()
    use_static: bool = False
    cache_dir: str = ""

    ranges: Mapping[str, Range] = field(default_factory=dict)
    tuned_path: str | None = None
    build_at_runtime: bool = True
    collect_path: str = ""

    ir_optim: bool = True
    feed_fetch_ops: bool = True
    glog_info: bool = True
    cpu_threads: int = 1
    passes: tuple[str, ...] = ()
