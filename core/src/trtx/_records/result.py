"""What running cases gives."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

Status = Literal["passed", "failed", "error", "skipped"]


@dataclass(frozen=True)
class Result:
    """The outcome of one case at one precision, with static or dynamic shapes."""

    id: str
    case: str
    """The case's name."""
    precision: str
    shapes: str
    status: Status
    """`failed`: something differs from what is expected. `error`: it did not get as far as that."""
    device: str
    message: str = ""
    engines: int | None = None
    kernels: int | None = None
    fallback_ops: int | None = None
    max_abs_error: float | None = None
    label: str = ""
    """The case's name with its matrix combination."""
    file: str = ""
    tags: tuple[str, ...] = ()
    histogram: tuple[tuple[str, int], ...] = ()
    """Of the tensor that failed: how many elements have an absolute error in each decade."""
    command: str = ""
    """The command that repeats it."""
    bad_input: bool = False
    """Whether the error lies in the case or the set-up, rather than in what it tests."""
    seconds: float | None = None
    """How long it took, building included. A simulated result has no timing."""


@dataclass(frozen=True)
class Run:
    """All the results of one `trtx run`."""

    device: str
    description: str
    """The device's hardware, in words."""
    simulated: bool
    tensorrt: str
    seed: int
    results: Sequence[Result]

    @property
    def summary(self) -> dict[str, int]:
        return {status: sum(result.status == status for result in self.results) for status in get_args(Status)}

    @property
    def exit_status(self) -> int:
        statuses = {result.status for result in self.results}
        if statuses <= {"skipped"} or any(result.bad_input for result in self.results):
            return 2
        return 0 if statuses <= {"passed", "skipped"} else 1


def to_json(run: Run) -> str:
    def row(result: Result) -> dict[str, object]:
        finite = result.max_abs_error is not None and math.isfinite(result.max_abs_error)  # JSON has no infinity
        fields = {**vars(result), "max_abs_error": result.max_abs_error if finite else None}
        return {key: value for key, value in fields.items() if key != "seconds" or value is not None}

    head = {"version": 1, "device": run.device, "description": run.description, "tensorrt": run.tensorrt}
    body = {"seed": run.seed, "summary": run.summary, "results": [row(result) for result in run.results]}
    return json.dumps({**head, **body}, indent=2, allow_nan=False) + "\n"
