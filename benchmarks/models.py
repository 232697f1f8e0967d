"""One model on both sides. Each function runs in a process of its own."""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pycuda.driver as cuda
from cuda.bindings import driver
from peer import Peer, build_plan, nms_on_host
from seeded import sample_inputs
from timers import checked_error, interleaved, wall
from workloads import Workload, built

import trtx
from trtx import Array, Graph, Op
from trtx.ext import installed, open_device

_COPIES = 4


def inputs_for(workload: Workload, graph: Graph, work: Path) -> dict[str, Array]:
    """A trained model gets its own sample, repeated to fill the shape: noise would leave it nothing to find."""
    if not (sample := workload.folder(work) / "inputs.npz").exists():
        return sample_inputs(graph, workload.shape, seed=1)
    return {name: tiled(array, workload.shape) for name, array in np.load(sample).items()}


def tiled(array: Array, shape: tuple[int, ...]) -> Array:
    repeats = [-(-wanted // size) for wanted, size in zip(shape, array.shape, strict=True)]
    return np.ascontiguousarray(np.tile(array, repeats)[tuple(map(slice, shape))], np.float32)


def _device_bytes() -> int:
    """In use on the GPU. TensorRT takes weights from CUDA's pool, which grows in large steps: its slack is left out."""
    free, total = cuda.mem_get_info()
    pool, attribute = driver.cuDeviceGetDefaultMemPool(driver.cuCtxGetDevice()[1])[1], driver.CUmemPool_attribute
    reserved = driver.cuMemPoolGetAttribute(pool, attribute.CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)[1]
    used = driver.cuMemPoolGetAttribute(pool, attribute.CU_MEMPOOL_ATTR_USED_MEM_CURRENT)[1]
    return int(total - free) - int(reserved) + int(used)


def _opened(open_: Callable[[], Any], inputs: dict[str, Array]) -> tuple[list[Any], float]:
    """Several copies of a model that have run, and the MiB of each. CUDA takes 2 MiB at a time, too coarse for one."""
    before = _device_bytes()
    copies = [open_() for _ in range(_COPIES)]
    for copy in copies * 3:
        copy.run(inputs)
    return copies, round((_device_bytes() - before) / _COPIES / 2**20, 1)


def _nms(graph: Graph) -> Op:
    return next(op for op in graph.ops if "nms" in op.type)


def _compared(workload: Workload, graph: Graph) -> Graph:
    """Rounding reorders the rows of NMS, so a detector is checked on the boxes and scores that go into it."""
    if not workload.nms:
        return graph
    return graph.with_outputs([*_nms(graph).inputs["BBoxes"], *_nms(graph).inputs["Scores"]])


def cold_start(workload: Workload, work: Path) -> dict[str, Any]:
    """From the model's files to the first result, with an empty cache."""
    inputs = inputs_for(workload, trtx.load(workload.folder(work)), work)
    start = time.perf_counter()
    model = trtx.compile(workload.folder(work), precision="fp16", shapes={n: x.shape for n, x in inputs.items()})
    model.run(inputs)
    seconds = time.perf_counter() - start
    model.save(f"{built(work, workload.name)}.trtx")
    model.close()
    np.savez(f"{built(work, workload.name)}.inputs.npz", **inputs)  # type: ignore[arg-type]
    return {"cold_s": round(seconds, 2)}


def build_and_check(workload: Workload, work: Path) -> dict[str, Any]:
    """Build the peer, and hold both sides to the references."""
    stem, whole = built(work, workload.name), trtx.load(workload.folder(work))
    graph, inputs = _compared(workload, whole), inputs_for(workload, whole, work)
    shapes = {name: x.shape for name, x in inputs.items()}
    ours = trtx.compile(graph, precision="fp16", shapes=shapes).run(inputs)
    with open_device("cuda").activate():
        peer = Peer(build_plan(workload.onnx(work)))
        theirs = peer.run(inputs)
        peer.save(stem)
        del peer
    right = trtx.reference(graph, inputs)
    errors = {
        side: max(checked_error(side, got, wanted) for got, wanted in zip(outputs, right.values(), strict=True))
        for side, outputs in {"trtx": list(ours.values()), "peer": theirs}.items()
    }
    return {"error": errors}


def compare(workload: Workload, work: Path) -> dict[str, Any]:
    """Time and memory. Nothing else may use the GPU meanwhile."""
    stem = built(work, workload.name)
    inputs = dict(np.load(f"{stem}.inputs.npz"))
    start = time.perf_counter()
    spare_model = trtx.open(f"{stem}.trtx")  # kept, so that neither side's memory has what a process sets up once
    spare_model.run(inputs)
    warm_seconds = time.perf_counter() - start

    os.environ["POLYGRAPHY_USE_TENSORRT_RTX"] = "1"
    from polygraphy.backend.trt import TrtRunner

    with spare_model.device.activate():
        spare = Peer.load(stem)
        spare.run(inputs)
        peers, peer_mib = _opened(partial(Peer.load, stem), inputs)
        models, trtx_mib = _opened(partial(trtx.open, f"{stem}.trtx"), inputs)
        peer, model = peers[0], models[0]
        with TrtRunner(spare.engine.create_execution_context(spare.config)) as runner:
            fed = {name: inputs[name] for name in peer.inputs}
            host = {"trtx": partial(model.run, inputs), "peer": partial(peer.run, inputs)}
            host["polygraphy"] = partial(runner.infer, fed)
            result: dict[str, Any] = {
                "warm_s": round(warm_seconds, 2),
                "gpu_us": interleaved({"trtx": model.executable.device_seconds, "peer": peer.device_seconds}, 50),
                "host_us": interleaved(
                    {side: wall(call) for side, call in host.items()}, 3 if workload.shape[0] > 8 else 15
                ),
                "memory_mib": {"peer": peer_mib, "trtx": trtx_mib},
            }
        if workload.nms:
            attrs = installed().converters[_nms(model.graph).type].schema.attributes(_nms(model.graph))
            boxes, scores = peer.run(inputs)
            result["peer_nms_us"] = interleaved({"host": wall(lambda: nms_on_host(boxes, scores, attrs))}, 1)["host"]
        del peers, peer, spare, runner, host
    return result
