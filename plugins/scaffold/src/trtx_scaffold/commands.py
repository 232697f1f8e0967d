"""The command line."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from trtx import TrtxError, hookimpl


def new(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[NAME]", help="The package's name, such as my-ops. With --from, the model's by default."
        ),
    ] = None,
    source: Annotated[
        list[str] | None,
        typer.Option(
            "--trtx",
            metavar="REQUIREMENT",
            help="Where its tox gets trtx, as pip takes it. Repeatable. By default, where this one came from.",
        ),
    ] = None,
    model: Annotated[
        Path | None,
        typer.Option("--from", metavar="MODEL", help="Start a converter for each op of this model that is missing."),
    ] = None,
) -> None:
    """Write a converter package: for the ops that a model lacks, or else with a made-up op to learn from."""
    from trtx.tooling import say
    from trtx_scaffold._package import name_after, write_package
    from trtx_scaffold._source import URL_VARIABLE, own_requirements
    from trtx_scaffold._stubs import stubs_for

    if name is None:
        if model is None:
            raise TrtxError("Give the package a name, as in `trtx new my-ops`, or give --from MODEL.")
        name = name_after(model.expanduser())
    stubs = stubs_for(model.expanduser()) if model else []
    requirements = source or own_requirements()
    op = write_package(Path(), name, requirements, stubs)
    if stubs:
        say(f"Wrote {name}/, with a module and a case for each of: {', '.join(stub.type for stub in stubs)}.")
        say("The cases fail until you have written each module's reference and converter. Next:\n")
    else:
        say(f"Wrote {name}/, with a converter for the made-up op {op}. Next:\n")
    for command in (f"cd {name}", "pip install -e .", "trtx run", f"trtx scan {shlex.quote(op)}"):
        say(f"  {command}")
    if not requirements:
        say(f"\nFor tox, say where trtx comes from: edit {name}/requirements-test.txt, or set {URL_VARIABLE}.")


@hookimpl
def trtx_commands() -> dict[str, Callable[..., None]]:
    return {"new": new}
