"""What this GPU can do at best, for the models' floors. Each public function runs in a process of its own."""

from functools import partial
from pathlib import Path

import numpy as np
import pycuda.driver as cuda
from isolation import Figures
from loops import Loop
from peer import Peer, compiled, time_on, use_gpu
from workloads import built

from trtx import trt
from trtx.ext import logger

_COPIED_BYTES = 1 << 30
_SIDE = 8192


def build_product(work: Path) -> Figures:
    use_gpu()
    builder = trt.Builder(logger())
    network = builder.create_network()
    left, right = (network.add_input(name, trt.float16, (_SIDE, _SIDE)) for name in "ab")
    product = network.add_matrix_multiply(left, trt.MatrixOperation.NONE, right, trt.MatrixOperation.TRANSPOSE)
    network.mark_output(product.get_output(0))
    Peer(compiled(builder, network)).save(built(work, "product"))
    return {}


def ceilings(work: Path) -> Figures:
    """The best rates of a large copy, counting what it reads and writes, and of TensorRT's large product in fp16."""
    use_gpu()
    stream, source, target = cuda.Stream(), cuda.mem_alloc(_COPIED_BYTES), cuda.mem_alloc(_COPIED_BYTES)
    copy_seconds = min(time_on(stream, partial(cuda.memcpy_dtod_async, target, source, _COPIED_BYTES, stream), 20))
    matrix = np.resize(np.random.default_rng(0).normal(size=32749).astype(np.float16), (_SIDE, _SIDE))
    inputs = {"a": matrix, "b": matrix}
    loop = Loop(Peer.load(built(work, "product")), inputs)
    loop(inputs)
    return {
        "bytes_per_second": round(2 * _COPIED_BYTES / copy_seconds),
        "operations_per_second": round(2 * _SIDE**3 / min(loop.device_seconds(20))),
    }
