"""`trtx run`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option


def run(
    paths: Annotated[
        list[str] | None,
        Argument(
            metavar="[PATH]...",
            help="Case files or folders. By default ./cases, or else the cases of the installed packages.",
        ),
    ] = None,
    k: Annotated[
        list[str] | None,
        Option("-k", metavar="TEXT", help="Run only the results with this text in their id or in a tag. Repeatable."),
    ] = None,
    precision: Annotated[
        list[str] | None, Option(metavar="NAME", help="Run only this precision: fp32, tf32, fp16 or bf16. Repeatable.")
    ] = None,
    shapes: Annotated[
        list[str] | None, Option(metavar="MODE", help="Run only with static, or only with dynamic shapes.")
    ] = None,
    device: Annotated[str | None, Option(metavar="NAME", help="auto (the default), cuda, cuda:N or simulator.")] = None,
    jobs: Annotated[
        int | None, Option("--jobs", "-j", metavar="N", help="Worker processes, spread over the visible GPUs.")
    ] = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="Run only the I-th of N parts, counted from 1.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="The seed of the cases' random values. By default 0.")] = None,
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="The longest that one result may take. By default 600.")
    ] = None,
    json: Annotated[str | None, Option(metavar="FILE", help="Write the results as JSON.")] = None,
    junit: Annotated[str | None, Option(metavar="FILE", help="Write a JUnit XML report.")] = None,
    html: Annotated[str | None, Option(metavar="FILE", help="Write a self-contained HTML report.")] = None,
) -> None:
    """Run cases, and compare each with its reference.

    Defaults come from [tool.trtx] in pyproject.toml.
    """
    from trtx._cases.options import run_options
    from trtx._cli.session import run_session

    options = run_options(
        Path.cwd(), paths=paths, k=k, precision=precision, shapes=shapes, device=device, jobs=jobs, shard=shard,
        seed=seed, timeout=timeout, json=json, junit=junit, html=html,
    )  # fmt: skip
    raise typer.Exit(run_session(options))
