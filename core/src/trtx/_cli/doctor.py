"""`trtx doctor`."""

import platform
import sys
from typing import TYPE_CHECKING

import typer

import trtx
from trtx._cli.output import say
from trtx._errors import TrtxError
from trtx._plugins.discovery import describe

if TYPE_CHECKING:
    from trtx._program.device import DeviceKind


def doctor() -> None:
    """Show what will run where, and how to mend each lack."""
    from trtx._net.tensorrt import tensorrt_version
    from trtx._plugins.registry import installed

    _show("trtx", trtx.__version__)
    _show("Python", f"{platform.python_version()} ({sys.executable})")
    try:
        _show("TensorRT", tensorrt_version())
        builds = True
    except TrtxError as error:
        _show("TensorRT", str(error), "pip install tensorrt-rtx")
        builds = False
    registry = installed()
    remedy = "" if registry.converters else 'pip install "trtx[all]"'
    _show("Ops", f"{len(registry.converters)}, of which {len(registry.kernels)} have a CUDA kernel", remedy)
    for package in registry.broken:
        name = package.distribution or package.name
        _show("Plugin", f"{package.name} failed to load: {package.error}", f"pip install --force-reinstall {name}")
    kinds = sorted(registry.devices.values(), key=lambda kind: kind.simulated)
    if all(kind.simulated for kind in kinds):
        _show("GPU", "no installed package runs on one", 'pip install "trtx[cuda]"')
    if not any(kind.simulated for kind in kinds):
        _show("simulator", "not installed", "pip install trtx-simulator")
    working = [kind for kind in kinds if _examine(kind)]
    if not builds or not working:
        say("\nNothing can run until that is mended.", "red")
        raise typer.Exit(2)
    say(f"\n`trtx run` will use: {working[0].name}.", "green")
    if working[0].simulated:
        say(f"No GPU can be used. For `trtx infer` and for Python, set TRTX_DEVICE={working[0].name}.")


def _examine(kind: "DeviceKind") -> bool:
    """Show a kind of device's findings, and return whether it can be used."""
    try:
        _show(kind.name, f"ready: {kind.open(0).description}")
        usable = True
    except Exception as error:
        _show(kind.name, f"cannot be used: {describe(error)}")
        usable = False
    try:
        for finding in kind.diagnose():
            _show("", f"{finding.subject}: {finding.text}", finding.remedy)
    except Exception as error:
        _show("", f"cannot be examined: {describe(error)}")
    return usable


def _show(subject: str, text: str, remedy: str = "") -> None:
    say(f"{subject:<10} {text}")
    if remedy:
        say(f"{'':<10}   To mend it: {remedy}", "yellow")
