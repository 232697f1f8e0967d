"""Loads one model as a server would, on a GPU: many threads, varying shapes, and opening and closing. Writes JSON."""

import argparse
import csv
import json
import os
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from isolation import isolated

import trtx
from trtx import Array
from trtx_paddle import inference

THREADS, CALLS, NEW_SHAPES, OPENINGS, READINGS = 16, 10_000, 500, 200, 10
RANGE = ((1, 3, 48, 32), (6, 3, 48, 192), (8, 3, 48, 320))
Run = Callable[[Array], Array]


def mixups(runner_for_thread: Callable[[], Run]) -> dict[str, int]:
    """Each thread has an input of its own, and keeps every result until the end, so an overwritten one counts too."""
    inputs = np.random.default_rng(0).uniform(-1, 1, (THREADS, *RANGE[1])).astype(np.float32)
    alone = np.stack([runner_for_thread()(x) for x in inputs])

    def work(thread: int) -> list[Array]:
        run = runner_for_thread()
        return [run(inputs[thread]) for _ in range(CALLS // THREADS)]

    with ThreadPoolExecutor(THREADS) as pool:
        results = np.array(list(pool.map(work, range(THREADS))))
    assert len(np.unique(alone, axis=0)) == THREADS, "the threads' results must differ, or a mix-up would not show"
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


def one_model(folder: Path) -> dict[str, Any]:
    model = static_model(folder)
    return mixups(lambda: lambda x: model.run({"x": x})[model.graph.outputs[0]])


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
    """No shape comes twice, so only the limit on their memory stops it from growing."""
    os.environ["TRTX_SHAPE_MEMORY"] = "1GiB"
    model = trtx.compile(folder, precision="fp16", shapes={"x": RANGE})
    shapes = product(*(range(least, most + 1) for least, most in zip(RANGE[0], RANGE[2], strict=True)))
    shuffled = iter(np.random.default_rng(2).permutation(list(shapes)))
    return memory_during(NEW_SHAPES, lambda: model.run({"x": np.ones(next(shuffled), np.float32)}))


LOADS = (one_model, cloned_predictors, varying_shapes, new_shapes, open_and_close)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the folder of PaddleOCR's direction classifier")
    parser.add_argument("--output", type=Path, default=Path(__file__).with_name("soak.json"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(TRTX_CACHE_DIR=scratch, TRTX_DEVICE="cuda")
        with ThreadPoolExecutor(len(LOADS)) as pool:
            running = {load.__name__: pool.submit(isolated, load, arguments.model) for load in LOADS}
            results = {name: future.result() for name, future in running.items()}
    arguments.output.write_text(json.dumps(results, indent=1) + "\n")
    if any("failed" in result or result.get("wrong") for result in results.values()):
        raise SystemExit(f"Some loads failed, or gave wrong results: see {arguments.output}.")


if __name__ == "__main__":
    main()
