"""Measures trtx and the peer on this GPU, from what prepare.py wrote, and writes JSON as it goes."""

import argparse
import json
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import extras
import models
import varying
from isolation import Figures, Measure, isolated, parts
from recipes import build_peer, choose_recipe, peer_stem
from results import Results
from timers import worst_error
from workloads import VARYING_NAME, VARYING_RANGE, WORKLOADS, Recipe, Workload, read_arrays

from trtx.ext import open_device, tensorrt_version

STREAM, NEW_SIZES, UINT8, KERNELS = "varying_sizes", "new_sizes", "uint8_images", "kernels_against_copy"
ROWS = [*(workload.name for workload in WORKLOADS), STREAM, KERNELS, UINT8, NEW_SIZES]
"""In the order in which they are timed."""


def describe() -> Figures:
    return {"device": open_device("cuda").description, "tensorrt": tensorrt_version(), "cores": os.cpu_count()}


class Run:
    """Builds on all cores while nothing is timed, and then times one row after another."""

    def __init__(self, work: Path, results: Results, rows: Sequence[str], jobs: int, patience: float) -> None:
        self._work, self._results, self._rows, self._jobs, self._patience = work, results, rows, jobs, patience
        self._workloads = [workload for workload in WORKLOADS if workload.name in rows]
        self._streams = [row for row in (STREAM, NEW_SIZES) if row in rows]
        self._processes = threading.Semaphore(jobs)
        self._start = time.monotonic()

    def __call__(self) -> None:
        work, results = self._work, self._results
        for workload in self._workloads:
            results.add(workload.name, {"shape": workload.shape, "nms": workload.nms})
        # Each cold start is left four cores. The slowest come last in the list.
        cold = [partial(self._measure, one.name, models.cold_start, one, work) for one in reversed(self._workloads)]
        _together(cold, max(self._jobs // 4, 1))
        _together(self._builds())
        for workload in self._workloads:
            self._measure(workload.name, models.compare, workload, work, self._recipe(workload.name))
        if STREAM in self._rows and results.is_sound(STREAM):
            recipe = self._recipe(STREAM)
            peers = [partial(self._build, varying.specialise_peer, work, recipe, size, 25) for size in varying.SIZES]
            _together([partial(self._build, varying.specialise_ours, work, 20), *peers])
        self._measure(STREAM, varying.varying_sizes, work, self._recipe(STREAM))
        self._measure(KERNELS, extras.kernels_against_copy)
        self._measure(UINT8, extras.uint8_images, work)
        self._measure(NEW_SIZES, varying.new_sizes, work, self._recipe(NEW_SIZES))

    def _builds(self) -> Iterable[Callable[[], object]]:
        """The longest chains come first."""
        if self._streams:
            yield self._build_varying_peer
            yield partial(self._build, varying.specialise_ours, self._work, 35)
        for workload in self._workloads:
            if self._results.is_sound(workload.name):
                yield partial(self._check_and_build_peer, workload)
        if UINT8 in self._rows:
            yield partial(self._build, extras.cache_uint8_models, self._work)
        if KERNELS in self._rows:
            yield partial(self._build, extras.cache_kernel_models)

    def _check_and_build_peer(self, workload: Workload) -> None:
        with ThreadPoolExecutor(1) as beside:
            check = beside.submit(self._measure, workload.name, models.check_ours, workload, self._work)
            self._results.add(
                workload.name, choose_recipe(partial(self._peer_error, workload.name, None, check.result))
            )

    def _build_varying_peer(self) -> None:
        self._build(varying.write_sample, self._work)
        chosen = choose_recipe(partial(self._peer_error, VARYING_NAME, VARYING_RANGE, lambda: None))
        for row in self._streams:
            self._results.add(row, chosen)

    def _peer_error(
        self, name: str, shape_range: object, wait_for_reference: Callable[[], object], recipe: Recipe
    ) -> float | None:
        work, reference = self._work, models.reference_file(self._work, name)
        if not recipe.onnx(work, name).exists():
            return None
        if not self._build(build_peer, work, name, recipe, models.inputs_file(work, name), shape_range):
            return None
        wait_for_reference()
        outputs = read_arrays(peer_stem(work, name, recipe.name).with_suffix(".npz"))
        try:
            return worst_error(outputs.values(), read_arrays(reference).values())
        except (OSError, ValueError) as error:
            self._log(f"The peer's outputs for {name} cannot be compared: {error}")
            return None

    def _recipe(self, row: str) -> str | None:
        return self._results.row(row).get("peer_recipe")

    def _build(self, build: Measure, *arguments: object) -> bool:
        """Should it fail, so does the row that needs it, or that row builds what is missing."""
        with self._processes:
            figures = isolated(build, *arguments, seconds=self._patience)
        self._log(build.__name__, *(one for one in arguments if isinstance(one, str | tuple | Recipe)), figures or "")
        return "failed" not in figures

    def _measure(self, row: str, measure: Measure, *arguments: object) -> None:
        if row in self._rows and self._results.is_sound(row):
            with self._processes:
                for figures in parts(measure, *arguments, seconds=self._patience):
                    self._results.add(row, figures)
                    self._log(row, json.dumps(figures))

    def _log(self, *words: object) -> None:
        print(f"{time.monotonic() - self._start:4.0f} s ", *words, flush=True)


def _together(tasks: Iterable[Callable[[], object]], at_once: int = 64) -> None:
    with ThreadPoolExecutor(at_once) as pool:
        for future in [pool.submit(task) for task in tasks]:
            future.result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"The rows: {', '.join(ROWS)}.")
    parser.add_argument("only", nargs="*", help="measure only the rows with one of these texts in their name")
    parser.add_argument("--skip", action="append", default=[], help="leave out the rows with this text in their name")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"))
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes that build at once")
    parser.add_argument("--patience", type=float, default=120, help="the seconds after which a process is given up")
    parser.add_argument("--output", type=Path, default=Path(__file__).with_name("results.json"))
    arguments = parser.parse_args()
    if unknown := [text for text in (*arguments.only, *arguments.skip) if not any(text in row for row in ROWS)]:
        parser.error(f"no row has {unknown[0]!r} in its name")
    rows = [row for row in ROWS if any(text in row for text in arguments.only or [""])]
    rows = [row for row in rows if not any(text in row for text in arguments.skip)]

    products = arguments.work / "built"
    shutil.rmtree(products, ignore_errors=True)
    os.environ.update(TRTX_DEVICE="cuda", TRTX_CACHE_DIR=str(products / "cache"), TRTX_CACHE_SIZE="32GiB")
    os.environ["CUDA_CACHE_PATH"] = str(products / "driver")
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # on both sides: a plan loads only under the value that it was built with
    if "failed" in (machine := isolated(describe)):
        raise SystemExit(machine["failed"])
    results = Results(arguments.output, machine, kept=[row for row in ROWS if row not in rows])
    Run(arguments.work, results, rows, arguments.jobs, arguments.patience)()
    if failed := [row for row in rows if not results.is_sound(row)]:
        raise SystemExit(f"These rows failed: {', '.join(failed)}. See {arguments.output}.")


if __name__ == "__main__":
    main()
