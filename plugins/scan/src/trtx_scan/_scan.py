"""Scans one op."""

import math
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import tomlkit

from trtx import Case, Converter, Op, Result, TrtxError
from trtx.ext import Expands, Registry, Trial, installed, make_cases, run_trial
from trtx.tooling import PRECISIONS
from trtx_scan._program import Program, Table
from trtx_scan._screen import screened
from trtx_scan._search import DescriptionError, Search
from trtx_scan._signature import AXES, obstacle
from trtx_scan._traits import FALSE_TRAIT, false_trait
from trtx_scan._values import Discard

_NO_REFUSAL = re.compile(r"\b(Attribute|Name|Type|Key|UnboundLocal)Error: |converter returned |^Its worker |^Timed out")

EXAMPLES = 100
DEFAULT_PRECISIONS = ("fp32", "fp16")
SHRINK_SECONDS = 30.0
_KERNELS = ("auto", "never", "always")


@dataclass(frozen=True)
class Report:
    """What a scan found in one op."""

    op: str
    status: Literal["passed", "failed", "error", "not_scanned"]
    """`error`: the op's description is at fault."""
    described: bool
    examples: int = 0
    """The programs that were compared, up to the first that failed."""
    discarded: int = 0
    message: str = ""
    """What `trtx run` says of `toml`, the trait that is false for it, or why the op was not scanned."""
    toml: str = ""
    """A case file with the smallest program that failed."""


@dataclass(frozen=True)
class Options:
    examples: int = EXAMPLES
    seed: int = 0
    precisions: Sequence[str] = DEFAULT_PRECISIONS
    kernels: str = "auto"
    seconds: float = math.inf
    shrink_seconds: float = SHRINK_SECONDS

    def __post_init__(self) -> None:
        for kind, given, known in (("precision", self.precisions, PRECISIONS), ("kernels", [self.kernels], _KERNELS)):
            if not given or not set(given) <= set(known):
                raise TrtxError(f"{kind} must be one of {', '.join(known)}, not {','.join(given)!r}.")
        if self.examples < 1 or self.seed < 0 or not (self.seconds > 0 and self.shrink_seconds >= 0):
            raise TrtxError("The examples and seconds of a scan must be positive, and its seed not negative.")


def programs(
    op: str,
    *,
    examples: int = EXAMPLES,
    seed: int = 0,
    precisions: Sequence[str] = DEFAULT_PRECISIONS,
    registry: Registry | None = None,
) -> Iterator[Case]:
    """The cases that `scan` runs with these arguments. Each has one op, one precision, and all its values."""
    for table in tables(find(op, registry or installed()), Options(examples, seed, precisions)):
        yield from make_cases(table)


def scan(
    op: str,
    *,
    examples: int = EXAMPLES,
    seed: int = 0,
    precisions: Sequence[str] = DEFAULT_PRECISIONS,
    kernels: str = "auto",
    shrink_seconds: float = SHRINK_SECONDS,
    device: str = "auto",
    registry: Registry | None = None,
) -> Report:
    """Scan an op in this process."""
    known = registry or installed()
    options = Options(examples, seed, precisions, kernels, shrink_seconds=shrink_seconds)
    return Scan(op, options, known, lambda trial: run_trial(trial, device=device, registry=known)).report()


def find(op: str, registry: Registry) -> Converter:
    registry.require([Op(op, {}, {})])
    return registry.converters[op]


def tables(converter: Converter, options: Options) -> list[Table]:
    found: list[Table] = []

    def keep(_: Program, table: Table) -> bool:
        found.append(_named(f"{converter.op}-{len(found) + 1}", table, options))
        return False

    if converter.examples or not obstacle(converter):
        Search(converter, options.precisions, options.seed, keep).run(options.examples)
    return found


def to_toml(cases: Sequence[Table]) -> str:
    return tomlkit.dumps({"case": cases})


def _named(name: str, table: Table, options: Options) -> Table:
    return {
        "name": name,
        "tags": ["scan"],
        **({} if options.kernels == "auto" else {"kernels": options.kernels}),
        **table,
    }


class Scan:
    """Runs an op's programs through `run`, and decides which results count."""

    def __init__(self, op: str, options: Options, registry: Registry, run: Callable[[Trial], Result]) -> None:
        self._converter, self._options, self._run = find(op, registry), options, run
        self._lacks_its_kernel = op in registry.kernels and options.kernels == "never"
        self._compared = 0
        self._skipped: Counter[str] = Counter()
        self._failures: dict[str, tuple[Table, Result]] = {}
        self._deadline: float | None = None

    def report(self, cancelled: Callable[[], bool] = bool) -> Report:
        converter, options = self._converter, self._options
        report = Report(converter.op, "not_scanned", described=converter.examples is not None)
        if not report.described and (reason := obstacle(converter)):
            return replace(report, message=reason)
        search = Search(converter, options.precisions, options.seed, self._fails)
        try:
            search.run(options.examples, lambda: cancelled() or self._is_late())
        except DescriptionError as error:
            return replace(report, status="error", message=str(error))
        reasons = search.discarded + self._skipped
        report = replace(report, examples=self._compared, discarded=reasons.total())
        if search.smallest:
            table, result = self._failures[repr(search.smallest)]
            return replace(report, status="failed", message=result.message, toml=to_toml([table]))
        if self._compared:
            return replace(report, status="passed")
        commonest = (self._skipped or reasons).most_common(1)
        return replace(report, message=commonest[0][0] if commonest else "no program was run")

    def _is_late(self) -> bool:
        return self._deadline is not None and time.monotonic() > self._deadline

    def _fails(self, program: Program, drawn: Table) -> bool:
        table, result = self._result(drawn)
        if self._deadline is None:  # from here, so that starting a worker is not charged to one op
            self._deadline = time.monotonic() + self._options.seconds
        excuse = self._excuse(program, result)
        if not self._failures:
            self._compared += not excuse
            self._skipped.update([excuse] if excuse else [])
        if excuse or result.status == "passed":
            return False
        if not self._failures:
            self._deadline = time.monotonic() + self._options.shrink_seconds
        self._failures[repr(drawn)] = table, result
        return True

    def _result(self, drawn: Table) -> tuple[Table, Result]:
        """The case as it was run. Where no kernel takes part, the op must be one engine."""
        table = {**_named(self._converter.op, drawn, self._options), "expect": {"fallback_ops": 0}}
        result = self._attempt(table)
        if result.kernels == result.fallback_ops == 0 and result.engines != 1 and not self._converter.trait(Expands):
            table["expect"]["engines"] = 1
            result = self._attempt(table)
        return table, result

    def _attempt(self, table: Table) -> Result:
        audit = None if self._converter.trait(Expands) else false_trait
        trial = Trial(make_cases(table)[0], table["precisions"][0], table["shapes"][0], audit=audit)
        # Measuring would be slow, and a fused kernel that won would cover for the converter.
        return self._run(replace(trial, fusing="guessed" if self._options.kernels == "always" else "none"))

    def _excuse(self, program: Program, result: Result) -> str:
        """Why a result says nothing about the converter, or nothing."""
        if result.status == "skipped":
            return "it runs as a CUDA kernel, which needs a GPU"
        if result.fallback_ops and self._lacks_its_kernel:
            return 'it runs as a CUDA kernel, and kernels = "never"'
        if program.converter.examples or result.message.startswith(FALSE_TRAIT) or _NO_REFUSAL.search(result.message):
            return ""
        if result.fallback_ops or (result.status == "error" and not self._passes_in_plain_form(program)):
            return f"it has no description, and refuses what its signature suggests. {result.message}"
        return ""

    def _passes_in_plain_form(self, program: Program) -> bool:
        """A guess is known to be valid if it runs with static shapes, in fp32, and with axes counted from the front."""
        rank = next(iter(program.values.values())).ndim
        axes = {name: axis % rank for name in AXES if rank and type(axis := program.attrs.get(name)) is int}
        try:
            plain = screened(replace(program, precision="fp32", corners={}, attrs={**program.attrs, **axes}))
        except Discard:
            return False
        return self._result(plain)[1].status == "passed"
