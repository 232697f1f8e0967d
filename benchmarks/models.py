"""One model on both sides. Each function runs in a process of its own."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pycuda.driver as cuda
from cuda.bindings import driver
from floor import work_of
from host_loop import HostLoop
from isolation import Figures
from loops import Loop, fastest_loop
from peer import Peer, use_gpu
from recipes import peer_stem
from seeded import sample_inputs
from timers import checked_error, interleaved, wall
from workloads import RECIPES, Shape, Workload, built, ours, read_arrays, write_arrays

import trtx
from trtx import Array, Graph, Op

_COPIES = 4
Inputs = dict[str, Array]


def inputs_for(workload: Workload, graph: Graph, work: Path, shape: Shape) -> Inputs:
    """A trained model gets its own sample, repeated to fill the shape: noise would leave it nothing to find."""
    if not (sample := workload.folder(work) / "inputs.npz").exists():
        return sample_inputs(graph, shape, seed=1)
    return {name: tiled(array, shape) for name, array in read_arrays(sample).items()}


def tiled(array: Array, shape: tuple[int, ...]) -> Array:
    repeats = [-(-wanted // size) for wanted, size in zip(shape, array.shape, strict=True)]
    return np.ascontiguousarray(np.tile(array, repeats)[tuple(map(slice, shape))], np.float32)


def inputs_file(work: Path, name: str) -> Path:
    return built(work, f"{name}.inputs.npz")


def reference_file(work: Path, name: str) -> Path:
    return built(work, f"{name}.reference.npz")


def model_file(work: Path, name: str) -> Path:
    return ours(work, f"{name}.trtx")


def before_nms_file(work: Path, name: str) -> Path:
    return ours(work, f"{name}.before_nms.npz")


def use_caches(folder: Path) -> None:
    """Those of trtx and of the driver, for this process and its children. It must not have used the GPU yet."""
    os.environ.update(TRTX_CACHE_DIR=str(folder / "cache"), CUDA_CACHE_PATH=str(folder / "driver"))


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


def _shapes(inputs: Inputs) -> dict[str, Shape]:
    return {name: array.shape for name, array in inputs.items()}


def write_inputs(workload: Workload, work: Path) -> Figures:
    graph = trtx.load(workload.folder(work))
    write_arrays(inputs_file(work, workload.name), inputs := inputs_for(workload, graph, work, workload.shape))
    return {"work": work_of(graph, _shapes(inputs))}


def write_reference(workload: Workload, work: Path) -> Figures:
    graph, inputs = _compared(workload, trtx.load(workload.folder(work))), read_arrays(inputs_file(work, workload.name))
    write_arrays(reference_file(work, workload.name), trtx.reference(graph, inputs))
    return {}


def build(workload: Workload, work: Path) -> Figures:
    """Gives the seconds from the model's files to the first result."""
    inputs = read_arrays(inputs_file(work, workload.name))
    start = time.perf_counter()
    with trtx.compile(workload.folder(work), precision="fp16", shapes=_shapes(inputs)) as model:
        model.run(inputs)
        seconds = time.perf_counter() - start
        model.save(model_file(work, workload.name))
    return {"build_s": round(seconds, 2)}


def cold_start(workload: Workload, work: Path) -> Figures:
    """With empty caches of its own, since models share kernels. Nothing else may use the machine meanwhile."""
    shutil.rmtree(caches := ours(work, workload.name), ignore_errors=True)
    use_caches(caches)
    seconds = build(workload, work)["build_s"]
    shutil.copytree(caches / "cache", ours(work, "cache"), dirs_exist_ok=True)
    return {"cold_alone_s": seconds}


def build_before_nms(workload: Workload, work: Path) -> Figures:
    graph, inputs = _compared(workload, trtx.load(workload.folder(work))), read_arrays(inputs_file(work, workload.name))
    with trtx.compile(graph, precision="fp16", shapes=_shapes(inputs)) as model:
        write_arrays(before_nms_file(work, workload.name), model.run(inputs))
    return {}


def build_host_loop(workload: Workload, work: Path) -> Figures:
    """The peer's first recipe, for a model that has no ONNX file."""
    stem, inputs = peer_stem(work, workload.name, RECIPES[0].name), read_arrays(inputs_file(work, workload.name))
    with trtx.compile(workload.folder(work), precision="fp16", shapes=_shapes(inputs), kernels="never") as model:
        model.save(stem.with_suffix(".trtx"))
    use_gpu()
    loop = HostLoop(stem)
    outputs = dict(zip(loop.program.outputs, loop(inputs), strict=True))
    loop.save_kernels()
    write_arrays(stem.with_suffix(".npz"), outputs)
    return {}


def compare(workload: Workload, work: Path, recipe: str | None, profiles: Path) -> Iterator[Figures]:
    """Time and memory, of trtx alone if the peer has no recipe. Nothing else may use the machine meanwhile."""
    if (caches := ours(work, workload.name)).exists():
        use_caches(caches)
    file, inputs = model_file(work, workload.name), read_arrays(inputs_file(work, workload.name))
    start = time.perf_counter()
    model: Any = trtx.open(file)
    outputs = model.run(inputs)
    yield {"warm_s": round(time.perf_counter() - start, 2)}

    right = read_arrays(reference_file(work, workload.name)).values()
    outputs = read_arrays(before_nms_file(work, workload.name)) if workload.nms else outputs
    yield {"trtx_error": checked_error("trtx", outputs.values(), right)}
    del outputs

    use_gpu()
    on_gpu, calls = {"trtx": model.executable.device_seconds}, {"trtx": wall(partial(model.run, inputs))}
    openers: dict[str, Callable[[], Callable[[Inputs], object]]] = {"trtx": lambda: trtx.open(file).run}
    if recipe:
        theirs = peer_stem(work, workload.name, recipe)
        loop: Any = HostLoop(theirs) if workload.loops else fastest_loop(Peer.load(theirs), inputs)
        loop({name: np.ones_like(x) for name, x in inputs.items()})  # so that a way which moves nothing is found out
        checked_error("the peer", loop(inputs), right)
        on_gpu["peer"], calls["peer"] = loop.device_seconds, wall(partial(loop, inputs))
        again = partial(HostLoop, theirs) if workload.loops else lambda: Loop(Peer.load(theirs), inputs, loop.way)
        openers = {"peer": again, **openers}
        yield {"peer_way": str(loop.way)}
    yield {"gpu_us": interleaved(on_gpu, 10 if workload.loops else 50)}
    yield {"host_us": interleaved(calls, 8 if workload.shape[0] > 8 else 25)}

    # The first model of each side stays open, so that neither is charged what a process sets up once.
    opened = {side: _opened(open_, inputs) for side, open_ in openers.items()}
    yield {"memory_mib": {side: mib for side, (_, mib) in opened.items()}}

    if workload.nms and recipe:
        yield {"peer_nms_us": _nms_time(_nms(model.graph), *loop(inputs))}
    yield profile(profiles, workload.name, model)


def profile(log: Path, name: str, model: Any) -> Figures:
    """Adds the time of each kernel of the last call to the log, and counts what trtx has chosen to run."""
    rows = model.executable.attribute(10)
    lines = [f"{seconds * 1e6:8.1f}  {kernel}  [{'; '.join(ops)}]" for kernel, ops, seconds in rows]
    title = f"== {name}: {len(rows)} kernels, {sum(seconds for *_, seconds in rows) * 1e6:.0f} µs one by one"
    with log.open("a", encoding="utf-8") as file:
        print(title, *lines, "", sep="\n", file=file)
    launches = sum(kernel.startswith("fused ") for kernel, *_ in rows)
    counts = {"fused_launches": launches, "regions": len(model.program.fused), "engines": len(model.program.engines)}
    return {"chosen": counts}


def _nms_time(op: Op, boxes: Array, scores: Array) -> dict[str, float]:
    from host_nms import nms_on_host

    attrs = {"normalized": True, **op.attrs}
    return interleaved({"nms": wall(partial(nms_on_host, boxes, scores, attrs))}, 1, rounds=3)["nms"]
