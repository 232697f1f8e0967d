"""One model on both sides. Each function runs in a process of its own."""

import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pycuda.driver as cuda
from cuda.bindings import driver
from isolation import Figures
from loops import Loop, fastest_loop
from peer import Peer, use_gpu
from recipes import peer_stem
from seeded import sample_inputs
from timers import checked_error, interleaved, wall
from workloads import Workload, built, read_arrays, write_arrays

import trtx
from trtx import Array, Graph, Op

_COPIES = 4
Inputs = dict[str, Array]


def inputs_for(workload: Workload, graph: Graph, work: Path) -> Inputs:
    """A trained model gets its own sample, repeated to fill the shape: noise would leave it nothing to find."""
    if not (sample := workload.folder(work) / "inputs.npz").exists():
        return sample_inputs(graph, workload.shape, seed=1)
    return {name: tiled(array, workload.shape) for name, array in read_arrays(sample).items()}


def tiled(array: Array, shape: tuple[int, ...]) -> Array:
    repeats = [-(-wanted // size) for wanted, size in zip(shape, array.shape, strict=True)]
    return np.ascontiguousarray(np.tile(array, repeats)[tuple(map(slice, shape))], np.float32)


def inputs_file(work: Path, name: str) -> Path:
    return built(work, f"{name}.inputs.npz")


def reference_file(work: Path, name: str) -> Path:
    return built(work, f"{name}.reference.npz")


def _device_bytes() -> int:
    """In use on the GPU. TensorRT takes weights from CUDA's pool, which grows in large steps: its slack is left out."""
    free, total = cuda.mem_get_info()
    pool, attribute = driver.cuDeviceGetDefaultMemPool(driver.cuCtxGetDevice()[1])[1], driver.CUmemPool_attribute
    reserved = driver.cuMemPoolGetAttribute(pool, attribute.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)[1]
    used = driver.cuMemPoolGetAttribute(pool, attribute.CU_MEMPOOL_ATTR_USED_MEM_CURRENT)[1]
    return int(total - free) - int(reserved) + int(used)


def _opened(open_: Callable[[], Callable[[Inputs], object]], inputs: Inputs) -> tuple[list[Any], float]:
    """Several copies of a model that have run, and the MiB of each. CUDA takes 2 MiB at a time, too coarse for one."""
    before = _device_bytes()
    copies = [open_() for _ in range(_COPIES)]
    for run in copies * 3:
        run(inputs)
    return copies, round((_device_bytes() - before) / _COPIES / 2**20, 1)


def _nms(graph: Graph) -> Op:
    return next(op for op in graph.ops if "nms" in op.type)


def _compared(workload: Workload, graph: Graph) -> Graph:
    """Rounding reorders the rows of NMS, so a detector is checked on the boxes and scores that go into it."""
    if not workload.nms:
        return graph
    return graph.with_outputs([*_nms(graph).inputs["BBoxes"], *_nms(graph).inputs["Scores"]])


def cold_start(workload: Workload, work: Path) -> Figures:
    """From the model's files to the first result, with an empty cache."""
    inputs = inputs_for(workload, trtx.load(workload.folder(work)), work)
    start = time.perf_counter()
    model = trtx.compile(workload.folder(work), precision="fp16", shapes={n: x.shape for n, x in inputs.items()})
    model.run(inputs)
    seconds = time.perf_counter() - start
    model.save(built(work, f"{workload.name}.trtx"))
    model.close()
    write_arrays(inputs_file(work, workload.name), inputs)
    return {"cold_s": round(seconds, 2)}


def check_ours(workload: Workload, work: Path) -> Figures:
    """Saves the reference's outputs, and holds trtx to them."""
    graph, inputs = _compared(workload, trtx.load(workload.folder(work))), read_arrays(inputs_file(work, workload.name))
    right = trtx.reference(graph, inputs)
    write_arrays(reference_file(work, workload.name), right)
    model = trtx.compile(graph, precision="fp16", shapes={name: x.shape for name, x in inputs.items()})
    return {"trtx_error": checked_error("trtx", model.run(inputs).values(), right.values())}


def compare(workload: Workload, work: Path, recipe: str) -> Iterator[Figures]:
    """Time and memory. Nothing else may use the machine meanwhile."""
    ours, theirs = built(work, f"{workload.name}.trtx"), peer_stem(work, workload.name, recipe)
    inputs = read_arrays(inputs_file(work, workload.name))
    start = time.perf_counter()
    model: Any = trtx.open(ours)
    model.run(inputs)
    yield {"warm_s": round(time.perf_counter() - start, 2)}

    use_gpu()
    peer = Peer.load(theirs)
    loop = fastest_loop(peer, inputs)
    loop({name: np.ones_like(x) for name, x in inputs.items()})  # so that a way which moves nothing is found out
    checked_error("the peer", loop(inputs), read_arrays(reference_file(work, workload.name)).values())
    yield {"gpu_us": interleaved({"trtx": model.executable.device_seconds, "peer": loop.device_seconds}, 50)}

    repeats = 8 if workload.shape[0] > 8 else 25
    host = interleaved({"trtx": wall(partial(model.run, inputs)), "peer": wall(partial(loop, inputs))}, repeats)
    yield {"host_us": host, "peer_way": str(loop.way)}

    # The first model of each side stays open, so that neither is charged what a process sets up once.
    _peers, peer_mib = _opened(lambda: Loop(Peer.load(theirs), inputs, loop.way), inputs)
    _models, trtx_mib = _opened(lambda: trtx.open(ours).run, inputs)
    yield {"memory_mib": {"peer": peer_mib, "trtx": trtx_mib}}

    if workload.nms:
        yield {"peer_nms_us": _nms_time(_nms(model.graph), *loop(inputs))}
    else:
        yield {"polygraphy_us": _polygraphy_time(peer, inputs)}


def _nms_time(op: Op, boxes: Array, scores: Array) -> dict[str, float]:
    from host_nms import nms_on_host

    attrs = {"normalized": True, **op.attrs}
    return interleaved({"nms": wall(partial(nms_on_host, boxes, scores, attrs))}, 1, rounds=3)["nms"]


def _polygraphy_time(peer: Peer, inputs: Inputs) -> dict[str, float]:
    os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = "1"
    from polygraphy.backend.trt import TrtRunner

    with TrtRunner(peer.engine.create_execution_context(peer.config)) as runner:
        fed = {name: inputs[name] for name in peer.inputs}
        return interleaved({"runner": wall(partial(runner.infer, fed))}, 8)["runner"]
