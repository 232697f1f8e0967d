"""The order in which rows are built and timed."""

import json
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import ceilings
import extras
import models
import ranges
import two_stage
import varying
from isolation import Measure, parts
from recipes import build_peer, choose_recipe, peer_stem
from results import Results
from timers import worst_error
from workloads import (
    RANGES,
    RECIPES,
    TWO_STAGE,
    VARYING_NAME,
    VARYING_RANGE,
    WORKLOADS,
    Ranged,
    Recipe,
    Workload,
    read_arrays,
)

CEILINGS, KERNELS, UINT8, STREAM = "ceilings", "kernels_against_copy", "uint8_images", "varying_sizes"
ROWS = [
    CEILINGS,
    *(one.name for one in WORKLOADS),
    *(one.name for one in RANGES),
    TWO_STAGE.name,
    KERNELS,
    UINT8,
    STREAM,
]
"""In the order in which they are timed, which is that of their importance."""
Task = Callable[[], object]


@dataclass(frozen=True)
class Options:
    work: Path
    logs: Path
    """The folder for the profiles."""
    rows: Collection[str]
    cold: Collection[str]
    peers: bool
    jobs: int
    """The processes that run at once. Each of these takes one core."""
    builds: int
    """trtx's builds that run at once, beside those. Each of these takes all cores for a part of its time."""
    patience: float


class Schedule:
    """After the cold starts, all rows are built on all cores while nothing is timed. Then each is timed alone."""

    def __init__(self, options: Options, results: Results) -> None:
        self._options, self._work, self._results = options, options.work, results
        self._jobs, self._builds = threading.Semaphore(options.jobs), threading.Semaphore(options.builds)
        self._start = time.monotonic()
        self._workloads = [one for one in WORKLOADS if self._is_due(one.name)]
        self._rangeds = [one for one in RANGES if self._is_due(one.name)]

    def __call__(self) -> None:
        self._write_inputs()
        for one in self._workloads:
            if one.name in self._options.cold and "cold_alone_s" not in self._results.row(one.name):
                self._run(one.name, models.cold_start, one, self._work)
        self._build_all()
        self._time_all()

    def _write_inputs(self) -> None:
        rows = {one.workload: one.name for one in self._rangeds} | {one: one.name for one in self._workloads}
        for workload in self._workloads:
            self._results.add(workload.name, {"shape": workload.shape, "nms": workload.nms})
        for ranged in self._rangeds:
            self._results.add(ranged.name, {"range": ranged.range, "shape": ranged.workload.shape})
        _together(partial(self._job, row, models.write_inputs, one, self._work) for one, row in rows.items())

    def _build_all(self) -> None:
        """The slowest start first."""
        work, peers = self._work, self._options.peers
        two_stages = [two_stage.build, two_stage.write_clear_rows, *[two_stage.build_peer] * peers]
        stream: list[Task] = [partial(self._build, STREAM, varying.specialise_ours, work, 35), self._stream_peer]
        _together(
            [
                *stream * peers,
                *(task for one in self._rangeds for task in self._range_tasks(one)),
                *(partial(self._build, TWO_STAGE.name, build, work) for build in two_stages),
                *(task for one in reversed(self._workloads) for task in self._workload_tasks(one)),
                partial(self._build, UINT8, extras.cache_uint8_models, work),
                partial(self._build, KERNELS, extras.cache_kernel_models),
                partial(self._job, CEILINGS, ceilings.build_product, work),
            ]
        )

    def _time_all(self) -> None:
        work, results, peers = self._work, self._results, self._options.peers
        self._time(CEILINGS, ceilings.ceilings, work)
        for one in self._workloads:
            recipe = results.row(one.name).get("peer_recipe") if peers else None
            self._time(one.name, models.compare, one, work, recipe, self._profiles(one))
        for ranged in self._rangeds:
            self._time(ranged.name, ranges.against_one_shape, ranged, work, self._profiles(ranged.workload))
        self._time(TWO_STAGE.name, two_stage.compare, work, self._profiles(TWO_STAGE), peers)
        self._time(KERNELS, extras.kernels_against_copy)
        self._time(UINT8, extras.uint8_images, work)
        if peers:
            self._time(STREAM, varying.varying_sizes, work, results.row(STREAM).get("peer_recipe"))

    def _workload_tasks(self, workload: Workload) -> Iterator[Task]:
        yield partial(self._build_workload, workload)
        yield partial(self._reference_and_peer, workload)

    def _build_workload(self, workload: Workload) -> None:
        name, work = workload.name, self._work
        if not models.model_file(work, name).exists():
            self._build(name, models.build, workload, work)
        if workload.nms and not models.before_nms_file(work, name).exists():  # second, as it finds most kernels cached
            self._build(name, models.build_before_nms, workload, work)

    def _reference_and_peer(self, workload: Workload) -> None:
        def reference() -> None:
            if not models.reference_file(self._work, workload.name).exists():
                self._job(workload.name, models.write_reference, workload, self._work)

        with ThreadPoolExecutor(1) as beside:
            written = beside.submit(reference)
            if self._options.peers and self._is_due(workload.name):
                error_of = partial(self._peer_error, workload.name, None, written.result)
                outputs = peer_stem(self._work, workload.name, RECIPES[0].name).with_suffix(".npz")
                if workload.loops and not outputs.exists():
                    self._build(workload.name, models.build_host_loop, workload, self._work)
                self._results.add(workload.name, choose_recipe(error_of))

    def _range_tasks(self, ranged: Ranged) -> Iterator[Task]:
        yield partial(self._job, ranged.name, ranges.write_references, ranged, self._work)
        if not models.model_file(self._work, ranged.name).exists():
            yield partial(self._build, ranged.name, ranges.build_range, ranged, self._work)
        if ranged.workload not in self._workloads and not models.model_file(self._work, ranged.workload.name).exists():
            yield partial(self._build, ranged.name, models.build, ranged.workload, self._work)

    def _stream_peer(self) -> None:
        if self._is_due(STREAM):
            self._job(STREAM, varying.write_sample, self._work)
            chosen = choose_recipe(partial(self._peer_error, VARYING_NAME, VARYING_RANGE, lambda: None))
            self._results.add(STREAM, chosen)
            arguments = STREAM, varying.specialise_peer, self._work, chosen.get("peer_recipe")
            _together(partial(self._job, *arguments, size, 25) for size in varying.SIZES)

    def _peer_error(self, name: str, shape_range: object, wait_for_reference: Task, recipe: Recipe) -> float | None:
        work, outputs = self._work, peer_stem(self._work, name, recipe.name).with_suffix(".npz")
        if not outputs.exists():  # a recipe that cannot be built fails no row
            if not recipe.onnx(work, name).exists():
                return None
            arguments = (work, name, recipe, models.inputs_file(work, name), shape_range)
            with self._jobs:
                for figures in parts(build_peer, *arguments, seconds=self._options.patience):
                    self._log(name, "build_peer", recipe.name, figures or "")
        wait_for_reference()
        try:
            return worst_error(read_arrays(outputs).values(), read_arrays(models.reference_file(work, name)).values())
        except (OSError, ValueError) as error:
            self._log(f"The peer's outputs for {name} cannot be compared: {error}")
            return None

    def _profiles(self, workload: Workload) -> Path:
        """Those of unseen models are kept apart, so that they can stay unseen."""
        return self._options.logs / ("profiles.log" if workload.tuned else "unseen_profiles.log")

    def _is_due(self, row: str) -> bool:
        return row in self._options.rows and self._results.is_sound(row) and "whole" not in self._results.row(row)

    def _job(self, row: str, measure: Measure, *arguments: object) -> None:
        with self._jobs:
            self._run(row, measure, *arguments)

    def _build(self, row: str, measure: Measure, *arguments: object) -> None:
        with self._builds:
            self._run(row, measure, *arguments)

    def _time(self, row: str, measure: Measure, *arguments: object) -> None:
        self._run(row, measure, *arguments)
        if self._is_due(row):
            self._results.add(row, {"whole": True})

    def _run(self, row: str, measure: Measure, *arguments: object) -> None:
        if self._is_due(row):
            for figures in parts(measure, *arguments, seconds=self._options.patience):
                self._results.add(row, figures)
                self._log(row, measure.__name__, json.dumps(figures) if figures else "")

    def _log(self, *words: object) -> None:
        print(f"{time.monotonic() - self._start:4.0f} s ", *words, flush=True)


def _together(tasks: Iterable[Task]) -> None:
    with ThreadPoolExecutor(128) as pool:
        for future in [pool.submit(task) for task in tasks]:
            future.result()
