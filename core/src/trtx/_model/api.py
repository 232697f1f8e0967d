"""`trtx.load`, `trtx.compile` and `trtx.open`."""

import logging
import os
import sys
import traceback
import warnings
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from trtx._errors import TrtxError
from trtx._ir.graph import Graph
from trtx._memory import needing_memory
from trtx._model.declared import ShapeWarning, complete_shapes
from trtx._model.model import FallbackWarning, Model, RebuildWarning
from trtx._model.planning import Planner
from trtx._model.recipe import Fusing, Obtained, Recipe
from trtx._model.true_fp32 import require_true_fp32
from trtx._net import tf32
from trtx._plugins.devices import is_simulated, open_device
from trtx._plugins.registry import Registry, installed
from trtx._program.builder import Progress, build
from trtx._program.device import Device, RunsFused
from trtx._program.program import Program
from trtx._program.settings import Settings, check_disabled, one_of
from trtx._store.built import BuiltFile, is_built_file, read_built
from trtx._store.cache import Cache

PathLike = str | os.PathLike[str]
_USUAL_CONCURRENCY = 4  # more threads than this mostly get in each other's way at the interpreter's lock
_MOST_CONCURRENCY = 1024


def load(path: PathLike, *, registry: Registry | None = None) -> Graph:
    """Read a model from its folder, its graph file or the prefix of its files, or the graph of a `.trtx` file."""
    registry, path = registry or installed(), Path(path).expanduser()
    try:
        if is_built_file(path):
            return read_built(path, plans=False).graph
        with needing_memory(f"loading {path}"):
            graph: Graph | None = registry.manager.call("trtx_load", path=path, registry=registry)
        exists = path.exists()
    except OSError as error:
        raise TrtxError(f"Cannot read the model {path}: {error}") from error
    if graph is None:
        if not exists:
            raise TrtxError(f"There is no model at {path}: no such file or folder.")
        raise TrtxError(
            f"No installed package can read {path} as a model. Give the folder of an exported inference model, or its "
            f"graph file. `trtx list` shows what is installed.{registry.failures}"
        )
    return graph


def compile(
    graph: Graph | PathLike,
    *,
    precision: str = "fp32",
    shapes: Any = None,
    device: str | None = None,
    fallback: str = "warn",
    kernels: str = "auto",
    keep_fp32: Iterable[str] = (),
    disable_ops: Iterable[str] = (),
    min_subgraph_size: int = 1,
    workspace: int | str | None = None,
    cache: bool | PathLike = True,
    concurrency: int | None = None,
    progress: Progress | None = None,
    registry: Registry | None = None,
) -> Model:
    """Build a graph, or the model at a path, for a device.

    Args:
        graph: What `load` gave, or a path for it.
        precision: fp32, tf32, fp16 or bf16. Inputs and outputs keep their own types.
        shapes: For each dynamic input a shape, a range `(min, opt, max)`, or a list of ranges for several profiles.
            By default those that the model's folder declares, as in `inference.yml`.
        device: `cuda`, `cuda:1`, `simulator` or `auto`. By default the variable TRTX_DEVICE, else `cuda`.
        fallback: Whether ops that run on the host "warn" or are an "error".
        kernels: "auto" (the faster), "never", or "always" (wherever an op has one, or ops can be fused).
        keep_fp32: Op types, or names of ops' outputs, that compute in fp32 whatever the precision.
        disable_ops: Op types that run on the host.
        min_subgraph_size: A group of fewer ops than this runs on the host.
        workspace: TensorRT's limit on scratch memory, in bytes or as text such as "32MiB".
        cache: False for none, or a folder. By default the variable TRTX_CACHE_DIR, else the user's cache folder.
        concurrency: How many calls may run at once. By default the variable TRTX_CONCURRENCY, else 4.
        progress: Called with a line of text at each stage.
        registry: Plugins other than the installed ones (provisional).
    """
    return compile_with(
        "measured",
        graph,
        precision=precision,
        shapes=shapes,
        device=device,
        fallback=fallback,
        kernels=kernels,
        keep_fp32=keep_fp32,
        disable_ops=disable_ops,
        min_subgraph_size=min_subgraph_size,
        workspace=workspace,
        cache=cache,
        concurrency=concurrency,
        progress=progress,
        registry=registry,
    )


def compile_with(
    fusing: Fusing,
    graph: Graph | PathLike,
    *,
    precision: str = "fp32",
    shapes: Any = None,
    device: str | None = None,
    fallback: str = "warn",
    cache: bool | PathLike = True,
    concurrency: int | None = None,
    progress: Progress | None = None,
    registry: Registry | None = None,
    **options: Any,
) -> Model:
    """As `compile`, for a tool that makes many builds and cannot wait for each to be measured."""
    registry = registry or installed()
    fallback = one_of("fallback", fallback, ("warn", "error"))
    graph = graph if isinstance(graph, Graph) else load(graph, registry=registry)
    opened = open_device(device, registry)
    shapes, declared = complete_shapes(graph, shapes, precision, opened, registry, cache)
    if declared:
        (progress or logging.getLogger("trtx").info)(str(declared))
        for note in declared.notes:
            _warn(note, ShapeWarning)
    settings = Settings.of(graph, precision=precision, shapes=shapes, **options)
    check_disabled(settings, graph, registry.converters)
    recipe = replace(_recipe(graph, settings, opened, cache, registry, concurrency), fusing=fusing)
    with needing_memory("compiling a model", graph.weights.values()):
        return _model(recipe, recipe.obtain(progress, _refuse_fallbacks if fallback == "error" else None), progress)


def compile_fused(
    graph: Graph | PathLike,
    *,
    tuned: bool = True,
    device: str | None = None,
    registry: Registry | None = None,
    **options: Any,
) -> Model:
    """For work on a fuser: a model in fp16 with all its regions fused, neither raced, checked nor cached.

    Unless `tuned`, fusers get no stopwatch. `options` are the settings that `compile` takes, such as `shapes`.
    """
    registry = registry or installed()
    graph = graph if isinstance(graph, Graph) else load(graph, registry=registry)
    settings, opened = Settings.of(graph, **{"precision": "fp16", **options}), open_device(device, registry)
    if not isinstance(opened, RunsFused):
        raise TrtxError(f"The device {opened.name!r} runs no fused kernels.")
    recipe = _recipe(graph, settings, opened, False, registry, None)
    with opened.stopwatch() as stopwatch:
        with opened.activate():
            planner = Planner(graph, settings, registry)
            planned = planner.program(planner.fuse(stopwatch if tuned else None))
            program = build(planned, settings, portable=False)
        return Model(recipe, Obtained(program))


def open(
    path: PathLike,
    *,
    device: str | None = None,
    cache: bool | PathLike = True,
    concurrency: int | None = None,
    progress: Progress | None = None,
    registry: Registry | None = None,
) -> Model:
    """Open a `.trtx` file, which holds executable code: only one from a source that you trust.

    On another GPU or TensorRT, or with other converters, it is built again from its graph, with a `RebuildWarning`.
    The other arguments are as for `compile`.
    """
    registry, path = registry or installed(), Path(path).expanduser()
    # A simulated device runs networks, and needs no plans.
    plans = not is_simulated(device, registry)
    with ThreadPoolExecutor(1, "trtx-open") as beside:  # a GPU takes about as long to open as a large file to read
        reading = [beside.submit(read_built, path, plans=plans)]
        try:
            opened = open_device(device, registry)
        except TrtxError:
            reading[0].result()  # what is wrong with the file is told first
            raise
    # Popped, so that a rebuild can let go of the plans.
    return open_built(path, reading.pop().result(), opened, cache, progress, registry, concurrency)


def open_built(
    path: Path | str,
    built: BuiltFile,
    device: Device,
    cache: bool | PathLike,
    progress: Progress | None,
    registry: Registry,
    concurrency: int | None = None,
) -> Model:
    """`trtx.open` of a file that has been read already. `path` only names it in messages."""
    recipe = _recipe(built.graph, built.settings, device, cache, registry, concurrency)
    changes = [
        f"its {what} was {built.environment.get(what)} and is now {now}"
        for what, now in recipe.environment.items()
        if built.environment.get(what) != now
    ]
    fusers = {step.fuser for step in built.program.fused} if built.program else set()
    changes += [f"its fuser {name!r} is not installed" for name in sorted(fusers - registry.fusers.keys())]
    with needing_memory(f"opening {path}", built.graph.weights.values()):
        if changes or built.program is None:
            del built  # its plans need not stay for the build
            why = "; ".join(changes) or "its plans are of another version of trtx"
            _warn(f"Rebuilding {path} from its graph: {why}.", RebuildWarning)
            return _model(recipe, recipe.obtain(progress), progress)
        return _model(recipe, Obtained(recipe.revive(built.program)), progress)


def _model(recipe: Recipe, obtained: Obtained, progress: Progress | None) -> Model:
    if obtained.program.fallbacks:
        _warn(_describe_fallbacks(obtained.program), FallbackWarning)
    return Model(recipe, obtained, progress)


def _warn(message: str, category: type[Warning]) -> None:
    """Attribute a warning to the line that called into this module."""
    frames = traceback.walk_stack(sys._getframe())
    level = next(level for level, (frame, _) in enumerate(frames, 1) if frame.f_globals is not globals())
    warnings.warn(message, category, stacklevel=level)


def _recipe(
    graph: Graph,
    settings: Settings,
    opened: Device,
    cache: bool | PathLike,
    registry: Registry,
    concurrency: int | None,
) -> Recipe:
    concurrency = _concurrency(concurrency)
    tf32.claim(settings.precision, simulated=opened.simulated)
    if settings.precision == "fp32":
        require_true_fp32(opened, registry)
    return Recipe(graph, settings, registry, opened, Cache.of(cache), concurrency=concurrency)


def _concurrency(given: int | None) -> int:
    name = "TRTX_CONCURRENCY" if given is None else "concurrency"
    text = os.environ.get(name, "").strip() or str(_USUAL_CONCURRENCY) if given is None else str(given)
    if not text.isdecimal() or not 1 <= int(text) <= _MOST_CONCURRENCY:
        raise TrtxError(f"{name} must be a whole number from 1 to {_MOST_CONCURRENCY}, not {text!r}.")
    return int(text)


def _refuse_fallbacks(program: Program) -> None:
    if program.fallbacks:
        raise TrtxError(f'{_describe_fallbacks(program)} Pass fallback="warn" to allow it.')


def _describe_fallbacks(program: Program) -> str:
    lines = [f"{step.op}, because {step.reason}" for step in program.fallbacks]
    more = f"; and {len(lines) - 5} more (see `trtx inspect`)" if len(lines) > 5 else ""
    return f"Ops fall back to the host: {'; '.join(lines[:5])}{more}."
