"""What follows from the rows of results.json. A row or a figure may be missing, and then so is what follows from it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median
from typing import Any

from workloads import BATCH_RANGE, DETECTOR_RANGE, RANGES, RECOGNISER_RANGE, WORKLOADS, Ranged, Workload

Json = Mapping[str, Any]
COMPARED = [workload for workload in WORKLOADS if not workload.nms and not workload.loops]
"""Those in which the ONNX route computes the same."""
TUNED = [workload for workload in COMPARED if workload.tuned]
UNSEEN = [workload for workload in COMPARED if not workload.tuned]
DETECTORS = [workload for workload in WORKLOADS if workload.nms]
DECODERS = [workload for workload in WORKLOADS if workload.loops]


def figure(results: Json, row: str, *keys: str) -> Any:
    found = results["rows"].get(row)
    for key in keys:
        found = found and found.get(key)
    return found


def ratio(
    results: Json, row: str, key: str, sides: Sequence[str] = ("trtx", "peer"), of: str | None = "median"
) -> float | None:
    ours, theirs = (figure(results, row, key, side, *filter(None, [of])) for side in sides)
    return ours / theirs if ours is not None and theirs else None


def ratios(results: Json, workloads: Sequence[Workload], key: str, of: str | None = "median") -> list[float | None]:
    return [ratio(results, workload.name, key, of=of) for workload in workloads]


def range_ratio(results: Json, ranged: Ranged) -> float | None:
    return ratio(results, ranged.name, "gpu_us", ("range", "one_shape"))


def first_calls(results: Json, rangeds: Sequence[Ranged]) -> list[float | None]:
    """In ms."""
    calls = [(one.name, "x".join(map(str, shape))) for one in rangeds for shape in one.new_shapes]
    return [figure(results, row, "first_call_ms", shape) for row, shape in calls]


def floors(results: Json, workload: Workload) -> tuple[float, float] | None:
    """The µs to move its bytes, and those to do its operations."""
    work, rates = figure(results, workload.name, "work"), figure(results, "ceilings")
    if not work or not figure(results, "ceilings", "bytes_per_second"):
        return None
    return 1e6 * work["bytes"] / rates["bytes_per_second"], 1e6 * work["operations"] / rates["operations_per_second"]


@dataclass(frozen=True)
class Target:
    what: str
    summary: Callable[[list[float]], float]
    values: Sequence[float | None]
    """None for each that was not measured."""
    aim: float | None = None

    @property
    def measured(self) -> list[float]:
        return [value for value in self.values if value is not None]


def targets_of(results: Json, cold: Sequence[str]) -> list[Target]:
    """`cold` are the rows whose cold start must be known. That of any other counts too, if it is."""
    gpu, host = (
        {"tuned": ratios(results, TUNED, key), "unseen": ratios(results, UNSEEN, key)} for key in ("gpu_us", "host_us")
    )
    ocr, batches = (
        first_calls(results, [one for one in RANGES if one != BATCH_RANGE]),
        first_calls(results, [BATCH_RANGE]),
    )
    starts = {one.name: figure(results, one.name, "cold_alone_s") for one in WORKLOADS}
    return [
        Target("GPU time over the peer's, geometric mean: tuned on", geometric_mean, gpu["tuned"], 0.5),
        Target("the same, unseen", geometric_mean, gpu["unseen"], 0.7),
        Target("the same, all", geometric_mean, gpu["tuned"] + gpu["unseen"]),
        Target("the same, the worst model: tuned on", max, gpu["tuned"], 1),
        Target("the same, unseen", max, gpu["unseen"], 1),
        *(
            Target(f"{one.model} with NMS, over the peer without", max, ratios(results, [one], "gpu_us"), 0.7)
            for one in DETECTORS
        ),
        *(
            Target(f"{one.model}, over a loop on the host", max, ratios(results, [one], "gpu_us"), 0.5)
            for one in DECODERS
        ),
        *(
            Target(f"{one.workload.model} built for its range, over one shape", max, [range_ratio(results, one)], 1.1)
            for one in (DETECTOR_RANGE, RECOGNISER_RANGE)
        ),
        Target("the first call at a new shape, OCR models, the worst, ms", max, ocr, 20),
        Target("the same, the median", median, ocr),
        Target(f"the first call at a new batch, {BATCH_RANGE.workload.model}, the worst, ms", max, batches, 20),
        Target("the same, the median", median, batches),
        Target(
            "NumPy to NumPy over the peer's loop, geometric mean", geometric_mean, host["tuned"] + host["unseen"], 0.7
        ),
        Target("the same, the worst model", max, host["tuned"] + host["unseen"], 1),
        Target("a cold start, the worst, s", max, [s for name, s in starts.items() if s or name in cold], 30),
        Target("a warm start, the worst, s", max, [figure(results, one.name, "warm_s") for one in WORKLOADS], 1.5),
        Target("device memory over the peer's, the worst", max, ratios(results, WORKLOADS, "memory_mib", None), 1.1),
    ]
