"""Images of random sizes through one dynamic engine a side. Each public function runs in a process of its own."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from isolation import Figures
from loops import Loop, fastest_loop
from models import Inputs, inputs_file, reference_file, tiled
from peer import Peer, use_gpu
from recipes import peer_stem
from timers import checked_error, sampled, settle, spread
from workloads import VARYING, VARYING_NAME, VARYING_RANGE, built, read_arrays, write_arrays

import trtx
from trtx import Array

Size = tuple[int, int]
Side = Callable[[Size], list[Array]]
_RANDOM = np.random.default_rng(0)
SIZES = [(int(height), int(width)) for height, width in _RANDOM.integers(5, 31, (12, 2)) * 32]
_STREAM = [SIZES[index % len(SIZES)] for index in _RANDOM.permutation(16 * len(SIZES))]
_WARM_PASSES, _TIMED_PASSES = 2, 3


def _model(work: Path) -> trtx.Model:
    return trtx.compile(VARYING.folder(work), precision="fp16", shapes={"x": VARYING_RANGE})


def _peer(work: Path, recipe: str) -> Peer:
    return Peer.load(peer_stem(work, VARYING_NAME, recipe), largest=VARYING_RANGE[2])


def _image(work: Path, size: Size) -> Inputs:
    return {"x": tiled(read_arrays(VARYING.folder(work) / "inputs.npz")["x"], (1, 3, *size))}


def _name(size: Size) -> str:
    return "{}_{}x{}".format(VARYING_NAME, *size)


def write_sample(work: Path) -> Figures:
    """The image of the optimal size, on which the peer's recipe is chosen."""
    image = _image(work, VARYING_RANGE[1][2:])
    write_arrays(inputs_file(work, VARYING_NAME), image)
    _write_reference(work, VARYING_NAME, image)
    return {}


def _write_reference(work: Path, name: str, image: Inputs) -> None:
    if not (file := reference_file(work, name)).exists():
        write_arrays(file, trtx.reference(trtx.load(VARYING.folder(work)), image))


def specialise_ours(work: Path, seconds: float) -> Figures:
    """Leaves the kernels in the cache."""
    images = [_image(work, size) for size in SIZES]
    with _model(work) as model:
        settle(lambda: [model.run(image) for image in images], seconds)
    return {}


def specialise_peer(work: Path, recipe: str, size: Size, seconds: float) -> Figures:
    """It compiles for seconds at every size, so each size has a process. That also saves the size's reference."""
    image = _image(work, size)
    _write_reference(work, _name(size), image)
    use_gpu()
    peer = _peer(work, recipe)
    settle(partial(_recapture, peer, {size: image}), seconds)
    built(work, f"{_name(size)}.kernels").write_bytes(bytes(peer.kernels.serialize()))
    return {}


def _recapture(peer: Peer, images: Mapping[Size, Inputs]) -> None:
    peer.forget_graphs()
    for image in images.values():
        Loop(peer, image)(image)


def varying_sizes(work: Path, recipe: str) -> Iterator[Figures]:
    """The stream, once TensorRT has specialised both sides and they have captured their graphs again."""
    images = {size: _image(work, size) for size in SIZES}
    model: Any = _model(work)

    def ours(size: Size) -> list[Array]:
        return list(model.run(images[size]).values())

    use_gpu()
    peer = _peer(work, recipe)
    for size in SIZES:  # this merges them; what is missing is compiled below
        if (file := built(work, f"{_name(size)}.kernels")).exists():
            peer.kernels.deserialize(file.read_bytes())

    def both() -> None:
        _recapture(peer, images)
        for size in SIZES:
            ours(size)

    for seconds in (25, 10):  # trtx captures a size again as the count of its calls doubles
        specialised = settle(both, seconds)
        for size in _STREAM * _WARM_PASSES:
            ours(size)
    _recapture(peer, images)
    loops = {size: fastest_loop(peer, image) for size, image in images.items()}
    sides: dict[str, Side] = {"trtx": ours, "peer": lambda size: loops[size](images[size])}
    passes = [_one_pass(sides) for _ in range(1 + _TIMED_PASSES)][1:]
    yield {
        "count": len(_STREAM),
        "distinct": len(SIZES),
        "specialised": specialised,
        "peer_ways": dict(Counter(str(loop.way) for loop in loops.values())),
        **{f"{side}_stream_error": _error(side, run, work) for side, run in sides.items()},
        "host_us": {side: _summary([one[side] for one in passes]) for side in sides},
    }

    medians: dict[str, dict[Size, float]] = {side: {} for side in sides}
    for size in SIZES:
        for run in sides.values():
            run(size)
        timers = {"trtx": model.executable.device_seconds, "peer": loops[size].device_seconds}
        for side, samples in sampled(timers, 20, rounds=4).items():
            medians[side][size] = float(np.median(samples))
    yield {
        "gpu_us": {side: _summary([[medians[side][size] for size in _STREAM]]) for side in sides},
        "gpu_us_by_size": {
            "{}x{}".format(*size): {side: round(medians[side][size] * 1e6, 1) for side in sides} for size in SIZES
        },
    }


def _one_pass(sides: Mapping[str, Side]) -> dict[str, list[float]]:
    seconds: dict[str, list[float]] = {side: [] for side in sides}
    for side, run in sides.items():
        for size in _STREAM:
            start = time.perf_counter()
            run(size)
            seconds[side].append(time.perf_counter() - start)
    return seconds


def _summary(passes: list[list[float]]) -> dict[str, float]:
    total_ms = round(float(np.median([sum(one) for one in passes])) * 1e3, 1)
    return {"total_ms": total_ms, **spread([seconds for one in passes for seconds in one])}


def _error(side: str, run: Side, work: Path) -> float:
    """Over all sizes together, and after the timing, as other sizes could have spoilt a size's graph."""
    right = [array.ravel() for size in SIZES for array in read_arrays(reference_file(work, _name(size))).values()]
    got = [array.flatten() for size in SIZES for array in run(size)]
    return checked_error(side, [np.concatenate(got)], [np.concatenate(right)])
