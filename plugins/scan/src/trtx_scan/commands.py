"""The command line."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from trtx import hookimpl

_UNLIMITED = 10**9


def scan(
    ops: Annotated[list[str] | None, Argument(metavar="[OP]...", help="Op types. By default all.")] = None,
    examples: Annotated[
        int | None,
        Option(
            metavar="N",
            min=1,
            help="How many examples to generate for each op. By default 100, or all that --seconds allow.",
        ),
    ] = None,
    seconds: Annotated[float | None, Option(metavar="S", help="How long to search each op for a fault.")] = None,
    shrink_seconds: Annotated[
        float, Option(metavar="S", min=0, help="How long to spend on making a failing case smaller.")
    ] = 30,
    seed: Annotated[
        int | None, Option(metavar="N", help="The same seed gives the same examples. By default 0.")
    ] = None,
    precision: Annotated[
        list[str] | None, Option(metavar="NAME", help="fp32, tf32, fp16 or bf16. Repeatable. By default fp32 and fp16.")
    ] = None,
    kernels: Annotated[
        str,
        Option(
            metavar="WHEN", help="Whether to scan an op's CUDA kernel instead of its layers: auto, never or always."
        ),
    ] = "auto",
    device: Annotated[str | None, Option(metavar="NAME", help="auto (the default), cuda, cuda:N or simulator.")] = None,
    jobs: Annotated[
        int | None, Option("--jobs", "-j", metavar="N", help="Worker processes, each on an op of its own.")
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where failing cases are written.")] = Path("scan-failures"),
    json: Annotated[str | None, Option(metavar="FILE", help="Write the results as JSON.")] = None,
    write_all: Annotated[
        Path | None,
        Option(metavar="DIR", help="Run nothing, and write every generated example into this folder as a case."),
    ] = None,
) -> None:
    """Generate cases for ops, and shrink one that fails.

    The defaults of --device, --jobs and --seed come from [tool.trtx] in pyproject.toml.
    """
    from trtx import TrtxError
    from trtx.tooling import REPORT, destination, run_options
    from trtx_scan import _session
    from trtx_scan._scan import DEFAULT_PRECISIONS, EXAMPLES, Options

    if write_all and (seconds is not None or json):
        raise TrtxError("--write-all runs nothing, so it takes neither --seconds nor --json.")
    shared = run_options(Path.cwd(), device=device, jobs=jobs, seed=seed, precision=precision)
    options = Options(
        examples=examples or (EXAMPLES if seconds is None else _UNLIMITED),
        seed=shared.seed,
        precisions=list(dict.fromkeys(shared.precision)) or DEFAULT_PRECISIONS,
        kernels=kernels.strip().lower(),
        seconds=math.inf if seconds is None else seconds,
        shrink_seconds=shrink_seconds,
    )
    chosen = _session.chosen_ops(ops or ())
    if write_all:
        _session.write_all(chosen, options, write_all.expanduser())
        return
    report = None if json is None else destination(json, REPORT)
    raise typer.Exit(_session.scan_session(chosen, options, shared.device, shared.jobs, out.expanduser(), report))


@hookimpl
def trtx_commands() -> dict[str, Callable[..., None]]:
    return {"scan": scan}
