"""Every hook. The first three are stable; the others are provisional."""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from typing import TYPE_CHECKING

from trtx._plugins.markers import hookspec

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from pathlib import Path

    from trtx._ir.converter import Converter
    from trtx._ir.fusion import Fuser
    from trtx._ir.graph import Graph
    from trtx._ir.kernel import Kernel
    from trtx._ir.outline import Outline
    from trtx._passes.rewrites import Rewrite
    from trtx._plugins.registry import Registry
    from trtx._program.declared import DeclaredShapes
    from trtx._program.device import DeviceKind
    from trtx._records.case import Case
    from trtx._records.result import Result, Run

API = 1


@hookspec
def trtx_converters() -> Iterable[Converter]:
    """Return the package's converters."""


@hookspec
def trtx_cases() -> Iterable[str | Path | Case]:
    """Return case files, folders of them, or cases."""


@hookspec
def trtx_case_result(result: Result) -> None:
    """Called for each result of `trtx run`, in the main process."""


@hookspec
def trtx_hookspecs() -> Iterable[object]:
    """Return modules or classes whose `@hookspec` functions are new hooks, for other packages to implement."""


@hookspec
def trtx_kernels() -> Iterable[Kernel]:
    """Return the package's CUDA kernels."""


@hookspec
def trtx_passes() -> Iterable[Rewrite]:
    """Return the package's rewrites."""


@hookspec
def trtx_fusers() -> Iterable[Fuser]:
    """Return what writes kernels for whole regions of a graph."""


@hookspec(firstresult=True)
def trtx_load(path: Path, registry: Registry) -> Graph | None:
    """Load the model at a folder, file or prefix, or return None if it is not of this plugin's format."""


@hookspec(firstresult=True)
def trtx_outline(path: Path, registry: Registry) -> Outline | None:
    """Like `trtx_load`, for `inspect` and `new`: read what can be read, even if the weights are missing."""


@hookspec(firstresult=True)
def trtx_declared_shapes(graph: Graph) -> DeclaredShapes | None:
    """Return the shapes that the files beside `graph.file` declare, or None if there is no such file."""


@hookspec
def trtx_devices() -> Iterable[DeviceKind]:
    """Return the kinds of device that the package runs programs on."""


@hookspec
def trtx_reports() -> Mapping[str, Callable[[Run], str]]:
    """Return functions that render a run, by the name of their format."""


@hookspec
def trtx_commands() -> Mapping[str, Callable[..., None]]:
    """Return Typer command functions by name.

    Only entry points whose name ends in `.commands` are asked, and such a module imports what is heavy inside its
    commands. That keeps `trtx --help` quick.
    """
