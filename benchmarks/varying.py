"""Images of random sizes through one dynamic engine a side."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from isolation import isolated
from peer import Peer, build_plan
from seeded import sample_inputs
from timers import checked_error, spread
from workloads import VARYING, VARYING_COUNT, VARYING_ONNX, VARYING_RANGE, built

import trtx
from trtx import Array
from trtx.ext import open_device

SIZES = list(map(tuple, np.random.default_rng(0).integers(5, 31, (VARYING_COUNT, 2)) * 32))
_DISTINCT = list(dict.fromkeys(SIZES))
_NEW_SIZES = [size for size in product(range(512, 768, 32), repeat=2) if size not in SIZES][::16][:3]
_SIZES_PER_PROCESS = 6  # the peer keeps over half a GiB for each that it compiles
_CHUNKS = [_DISTINCT[at : at + _SIZES_PER_PROCESS] for at in range(0, len(_DISTINCT), _SIZES_PER_PROCESS)]


def varying_model(work: Path) -> trtx.Model:
    return trtx.compile(VARYING.folder(work), precision="fp16", shapes={"x": VARYING_RANGE})


def _cost(run: Callable[[Array], object], image: Array) -> tuple[float, float]:
    """The seconds of a call, and the MiB of host memory that it keeps."""
    before, start = psutil.Process().memory_info().rss, time.perf_counter()
    run(image)
    return time.perf_counter() - start, (psutil.Process().memory_info().rss - before) / 2**20


def _typical(costs: Sequence[Sequence[float]]) -> dict[str, float]:
    seconds, mib = np.array(costs).T
    return {"seconds": round(float(np.median(seconds)), 2), "host_mib": round(float(np.median(mib)))}


def build_varying_peer(work: Path) -> dict[str, Any]:
    """The peer compiles for seconds at every new size, so all cores do that beforehand."""
    with open_device("cuda").activate():
        plan = build_plan(work / VARYING_ONNX, VARYING_RANGE)
        Peer(plan, largest=VARYING_RANGE[2]).save(built(work, "varying"))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for chunk in range(len(_CHUNKS)):  # should one fail, its file will be missed
            pool.submit(isolated, _compile_peer, work, chunk)
    return {}


def _kernels_file(work: Path, chunk: int) -> Path:
    return built(work, f"varying.{chunk}.sizes")


def _compile_peer(work: Path, chunk: int) -> dict[str, Any]:
    with open_device("cuda").activate():
        peer = Peer.load(built(work, "varying"), largest=VARYING_RANGE[2])
        for size in _CHUNKS[chunk]:
            peer.run_dynamic(np.ones((1, 3, *size), np.float32))
        _kernels_file(work, chunk).write_bytes(bytes(peer.kernels.serialize()))
        del peer
    return {}


def varying_sizes(work: Path) -> dict[str, Any]:
    """Two passes, of which the second is compared, and then a few sizes that neither side has met."""
    model = varying_model(work)
    largest = sample_inputs(model.graph, VARYING_RANGE[2])["x"]
    images, new = ([largest[:, :, :h, :w].copy() for h, w in sizes] for sizes in (SIZES, _NEW_SIZES))
    with model.device.activate():
        peer = Peer.load(built(work, "varying"), largest=VARYING_RANGE[2])
        for chunk in range(len(_CHUNKS)):
            if not peer.kernels.deserialize(_kernels_file(work, chunk).read_bytes()):  # this merges
                raise RuntimeError("the peer refuses its own kernels")
        sides = {"trtx": lambda x: next(iter(model.run({"x": x}).values())), "peer": peer.run_dynamic}
        real = dict(np.load(VARYING.folder(work) / "inputs.npz"))
        (right,) = trtx.reference(model.graph, real).values()
        passes = []
        for stream in (images, images, new):  # checked anew each time, as other sizes could spoil a size's graph
            errors = {side: checked_error(side, run(real["x"]), right) for side, run in sides.items()}
            passes.append(_one_pass(sides, stream))
        _, second_pass, first_calls = passes
        del peer, sides
    seconds = {side: [cost[0] for cost in costs] for side, costs in second_pass.items()}
    return {
        **{side: {"total_ms": round(sum(times) * 1e3, 1), **spread(times)} for side, times in seconds.items()},
        "new_size": {side: _typical(costs) for side, costs in first_calls.items()},
        "error": errors,
        "count": len(images),
        "distinct": len(_DISTINCT),
    }


def _one_pass(sides: dict[str, Any], images: Sequence[Array]) -> dict[str, list[tuple[float, float]]]:
    costs: dict[str, list[tuple[float, float]]] = {side: [] for side in sides}
    for index, image in enumerate(images):
        for side in list(sides)[:: 1 if index % 2 else -1]:
            costs[side].append(_cost(sides[side], image))
    print("a pass, in seconds:", {side: round(sum(cost[0] for cost in costs[side]), 2) for side in sides}, flush=True)
    return costs
