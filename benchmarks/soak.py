"""Loads one model as a server would, on a GPU: many threads, varying shapes, and opening and closing. Writes JSON.

The loads run side by side, each in a process of its own. The one that is timed runs after them, alone.
"""

import argparse
import csv
import json
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil
from isolation import isolated

import trtx
from trtx import Array
from trtx_paddle import inference

THREADS, CALLS, NEW_SHAPES, OPENINGS, READINGS = 16, 10_000, 500, 200, 10
TIMED_THREADS, ROUNDS, ROUND_SECONDS, WARMING_SECONDS = 8, 7, 0.2, 1.0
RANGE = ((1, 3, 48, 32), (6, 3, 48, 192), (8, 3, 48, 320))
Run = Callable[[Array], Array]


def own_inputs(threads: int, run: Run) -> tuple[Array, Array]:
    """One for each thread, and their results when they are run alone."""
    inputs = np.random.default_rng(0).uniform(-1, 1, (threads, *RANGE[1])).astype(np.float32)
    alone = np.stack([run(x) for x in inputs])
    assert len(np.unique(alone, axis=0)) == threads, "the threads' results must differ, or a mix-up would not show"
    return inputs, alone


def mixups(runner_for_thread: Callable[[], Run]) -> dict[str, int]:
    """Each thread keeps every result until the end, so an overwritten one counts too."""
    inputs, alone = own_inputs(THREADS, runner_for_thread())

    def work(thread: int) -> list[Array]:
        run = runner_for_thread()
        return [run(inputs[thread]) for _ in range(CALLS // THREADS)]

    with ThreadPoolExecutor(THREADS) as pool:
        results = np.array(list(pool.map(work, range(THREADS))))
    wrong = (results != alone[:, None]).reshape(THREADS * results.shape[1], -1).any(1)
    return {"calls": wrong.size, "wrong": int(wrong.sum())}


def device_mib() -> int:
    """Of this process alone."""
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    rows = csv.reader(subprocess.run(query, capture_output=True, text=True, check=True).stdout.splitlines())
    return {int(pid): int(mib) for pid, mib in rows}[os.getpid()]


def memory_during(rounds: int, work: Callable[[], object]) -> dict[str, Any]:
    """MiB in use, for each tenth of the rounds: the most on the host, and what is left on the GPU."""

    def host_mib_after_work() -> int:
        work()
        return int(psutil.Process().memory_info().rss >> 20)

    host, device = [], []
    for _ in range(READINGS):
        host.append(max(host_mib_after_work() for _ in range(rounds // READINGS)))
        device.append(device_mib())
    return {"rounds": rounds, "host_mib": host, "device_mib": device}


def static_model(folder: Path) -> trtx.Model:
    """It always runs the same kernels, so its results can be compared exactly."""
    return trtx.compile(folder, precision="fp16", shapes={"x": RANGE[1]})


def runner(model: trtx.Model) -> Run:
    name = model.graph.outputs[0]
    return lambda x: model.run({"x": x})[name]


def one_model(folder: Path) -> dict[str, Any]:
    model = static_model(folder)
    return mixups(lambda: runner(model))


def timed_round(runs: Sequence[Run], inputs: Array, alone: Array, seconds: float) -> tuple[float, int, int]:
    """With a thread for each of `runs`: the calls a second, how many were made, and how many of them were wrong."""
    starts: list[float] = []
    ready = threading.Barrier(len(runs), lambda: starts.append(time.perf_counter()))

    def work(run: Run, x: Array, expected: Array) -> tuple[int, int]:
        calls, wrong, wanted = 0, 0, expected.tobytes()
        ready.wait()
        while time.perf_counter() < starts[0] + seconds:
            calls, wrong = calls + 1, wrong + (run(x).tobytes() != wanted)
        return calls, wrong

    with ThreadPoolExecutor(len(runs)) as pool:
        calls, wrong = map(sum, zip(*pool.map(work, runs, inputs, alone), strict=True))
        return calls / (time.perf_counter() - starts[0]), calls, wrong


def throughput(folder: Path) -> dict[str, Any]:
    """The sides take turns, after a round in which the shared model makes its lanes. All come from one cached build."""
    shared, *copies = (runner(static_model(folder)) for _ in range(1 + TIMED_THREADS))
    sides = {"one_thread": copies[:1], "one_model": [shared] * TIMED_THREADS, "copies": copies}
    inputs, alone = own_inputs(TIMED_THREADS, shared)
    rounds: dict[str, list[tuple[float, int, int]]] = {name: [] for name in sides}
    for round_ in range(1 + ROUNDS):
        for name, runs in sides.items():
            seconds = WARMING_SECONDS if name == "one_model" and not round_ else ROUND_SECONDS
            rounds[name].append(timed_round(runs, inputs, alone, seconds))
    figures = {}
    for name, results in rounds.items():
        (_, *rates), calls, wrong = zip(*results, strict=True)
        spread = {"median": round(median(rates)), "least": round(min(rates)), "most": round(max(rates))}
        figures[name] = {"calls_per_second": spread, "calls": sum(calls), "wrong": sum(wrong)}
    return {**figures, "wrong": sum(side["wrong"] for side in figures.values())}


def cloned_predictors(folder: Path) -> dict[str, Any]:
    config = inference.Config(str(folder / "inference.pdmodel"), str(folder / "inference.pdiparams"))
    config.enable_use_gpu(500, 0)
    config.enable_tensorrt_engine(precision_mode=inference.PrecisionType.Half)
    shapes = {"x": RANGE[1]}
    config.set_trt_dynamic_shape_info(shapes, shapes, shapes)
    first = inference.create_predictor(config)

    def clone() -> Run:
        predictor = first.clone()

        def run(x: Array) -> Array:
            predictor.get_input_handle("x").copy_from_cpu(x)
            predictor.run()
            return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()

        return run

    return mixups(clone)


def open_and_close(folder: Path) -> dict[str, Any]:
    def once() -> None:
        with trtx.open(file.name) as opened:
            opened.run({"x": np.ones(RANGE[1], np.float32)})

    with tempfile.NamedTemporaryFile(suffix=".trtx") as file, static_model(folder) as model:
        model.save(file.name)
        return memory_during(OPENINGS, once)


def varying_shapes(folder: Path) -> dict[str, Any]:
    model = trtx.compile(folder, precision="fp16", shapes={"x": RANGE})
    rng = np.random.default_rng(1)
    largest = rng.uniform(-1, 1, RANGE[2]).astype(np.float32)
    return memory_during(
        CALLS, lambda: model.run({"x": largest[: rng.integers(1, 9), ..., : 32 * rng.integers(1, 11)]})
    )


def new_shapes(folder: Path) -> dict[str, Any]:
    """No shape comes twice, so only the limit stops TensorRT's memory from growing. Fused kernels would take none."""
    os.environ["TRTX_SHAPE_MEMORY"] = "1GiB"
    model = trtx.compile(folder, precision="fp16", shapes={"x": RANGE}, kernels="never")
    shapes = product(*(range(least, most + 1) for least, most in zip(RANGE[0], RANGE[2], strict=True)))
    shuffled = iter(np.random.default_rng(2).permutation(list(shapes)))
    return memory_during(NEW_SHAPES, lambda: model.run({"x": np.ones(next(shuffled), np.float32)}))


LOADS = (one_model, cloned_predictors, varying_shapes, new_shapes, open_and_close)


def measured(load: Callable[[Path], dict[str, Any]], folder: Path) -> dict[str, Any]:
    start = time.monotonic()
    figures = {**isolated(load, folder), "seconds": round(time.monotonic() - start, 1)}
    print(load.__name__, json.dumps(figures), flush=True)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the folder of PaddleOCR's direction classifier")
    parser.add_argument("--output", type=Path, default=Path(__file__).with_name("soak.json"))
    parser.add_argument("--only", choices=["loads", "timed"], help="run one half, and keep the other's figures")
    parser.add_argument("--cache", type=Path, help="a folder for the builds, so that a later run finds them")
    arguments = parser.parse_args()
    results = json.loads(arguments.output.read_bytes()) if arguments.only and arguments.output.exists() else {}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(TRTX_CACHE_DIR=str(arguments.cache or scratch), TRTX_DEVICE="cuda")
        os.environ.pop("TRTX_CONCURRENCY", None)
        for half, loads in {"loads": LOADS, "timed": [throughput]}.items():
            if arguments.only in (None, half):
                with ThreadPoolExecutor(len(loads)) as pool:
                    running = {load.__name__: pool.submit(measured, load, arguments.model) for load in loads}
                results.update({name: future.result() for name, future in running.items()})
                arguments.output.write_text(json.dumps(results, indent=1) + "\n")
    if any("failed" in result or result.get("wrong") for result in results.values()):
        raise SystemExit(f"Some loads failed, or gave wrong results: see {arguments.output}.")


if __name__ == "__main__":
    main()
