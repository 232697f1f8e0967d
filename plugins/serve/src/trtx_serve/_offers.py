"""What is to be served. It is read and checked where the command runs, which needs no GPU, and is opened elsewhere."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import trtx
from trtx import Array, Graph, Model, TensorType, TrtxError
from trtx.ext import Range, Settings, graph_after, installed, open_device
from trtx.tooling import (
    BuiltFile,
    LackingShapes,
    complain,
    complete_shapes,
    is_built_file,
    open_built,
    read_built,
    read_shape_flags,
    unsized_inputs,
    why_not_joined,
)
from trtx_serve._batches import CALLS_AT_ONCE, Arrays, Batching, finish_warming, made_up, warm_up
from trtx_serve._protocol import DATATYPES

Shapes = Mapping[str, Sequence[Range]]
_OPTIMAL_BATCH = 8


@dataclass(frozen=True)
class Offer:
    """It holds the weights themselves, so the machine that opens it needs none of the model's files.

    Attributes:
        outputs: With -1 for each size that varies.
        built: The `.trtx` file, if that was built with these settings.
    """

    name: str
    graph: Graph
    settings: Settings
    outputs: Mapping[str, TensorType]
    batching: Batching
    built: BuiltFile | None = None

    @property
    def inputs(self) -> dict[str, TensorType]:
        def shape(name: str) -> list[int]:
            ends = (end for profile in self.settings.profiles for end in profile[name])
            return [sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*ends, strict=True)]

        return {name: TensorType(type_.dtype, shape(name)) for name, type_ in self.graph.inputs.items()}

    def open(self, device: str, progress: Callable[[str], None] | None = None) -> Model:
        if self.built:
            return open_built(self.name, self.built, open_device(device), True, progress, installed())
        return trtx.compile(self.graph, device=device, progress=progress, **_options_of(self.settings))

    def warmed(self, device: str, progress: Callable[[str], None]) -> tuple[Model, Arrays | None]:
        """The open model, and inputs on which it has run."""
        model = self.open(device, progress)
        progress("Warming up")
        return model, warm_up(model, self.batching)

    def finish_warming(self, model: Model) -> None:
        finish_warming(model, self.batching, CALLS_AT_ONCE)

    def valid_sample(self) -> tuple[dict[str, Array], dict[str, Array]] | None:
        """The smallest inputs, with values that the reference takes, and their outputs."""
        for inputs in made_up(self.graph, {name: one.min for name, one in self.settings.profiles[0].items()}):
            with suppress(TrtxError):
                return inputs, trtx.reference(self.graph, inputs)
        return None


def device_name(given: str | None) -> str:
    name = (given or os.environ.get("TRTX_DEVICE") or "cuda").strip().lower()
    kind, colon, index = name.partition(":")
    if kind not in ("auto", *installed().devices) or (colon and not index.isdecimal()):
        open_device(name)  # it says what is wrong
    return name


def name_of(path: Path) -> str:
    """A folder has no suffix, whatever dots its name has. A link keeps its own name."""
    path = Path(os.path.abspath(path.expanduser()))  # noqa: PTH100
    return path.stem if path.is_file() else path.name


def read_offers(
    paths: Sequence[Path], shape_flags: Sequence[str], max_batch: int, options: Mapping[str, Any]
) -> list[Offer]:
    """The `options` that are given hold for all models. A flag of shapes is for each model that has its input."""
    named: dict[str, Path] = {}
    for path in paths:
        if not (name := name_of(path)) or not name.isprintable():
            raise TrtxError(f"{name!r} cannot be a model's name. Rename {path}, or link to it under another name.")
        if name in named:
            raise TrtxError(
                f"{named[name]} and {path} would both be served as {name!r}. "
                "Rename one, or link to it under another name."
            )
        named[name] = path.expanduser()
    files = {name: read_built(path) for name, path in named.items() if is_built_file(path)}
    graphs = {name: files[name].graph if name in files else trtx.load(path) for name, path in named.items()}
    flags = _flags_by_model(shape_flags, graphs)
    given = {key: value for key, value in options.items() if value}
    offers = []
    for name, graph in graphs.items():
        try:
            offer = _offer(name, graph, files.get(name), read_shape_flags(flags[name], graph), max_batch, given)
        except TrtxError as error:
            raise TrtxError(f"{named[name]}: {error}") from error
        complain("note", f"{name} is {offer.batching}.")
        offers.append(offer)
    return offers


def _flags_by_model(flags: Sequence[str], graphs: Mapping[str, Graph]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {name: [] for name in graphs}
    for flag in flags:
        if owners := [name for name in graphs if flag.startswith(f"{name}:")]:
            found[owner := max(owners, key=len)].append(flag.removeprefix(f"{owner}:"))
            continue
        takers = [name for name, graph in graphs.items() if flag.rpartition("=")[0].strip() in graph.inputs]
        for name in takers or graphs:  # if none has that input, reading the flag says so
            found[name].append(flag)
    return found


def _offer(
    name: str, graph: Graph, built: BuiltFile | None, shapes: Shapes, max_batch: int, options: Mapping[str, Any]
) -> Offer:
    if built:
        own = _options_of(built.settings)
        choices = [Settings.of(graph, **{**own, **options, "shapes": {**own["shapes"], **shapes}})]
    else:
        shapes = _with_declared(graph, shapes, options.get("precision", "fp32"))
        choices = [Settings.of(graph, shapes=_with_batch(graph, shapes, most), **options) for most in (max_batch, 1)]
    try:
        values = graph_after("infer", graph, settings := choices[0]).values
    except TrtxError:  # many models leave their batch open, and yet run only on one sample
        if choices[-1] == choices[0]:
            raise
        values = graph_after("infer", graph, settings := choices[-1]).values
    refusal = why_not_joined(graph, settings) if max_batch > 1 else "--max-batch is 1"
    outputs = {name: values[name].type for name in graph.outputs if name in values}
    built = built if built and built.settings == settings else None
    offer = Offer(name, graph, settings, outputs, Batching(settings.profiles, max_batch, refusal), built)
    if len(outputs) < len(graph.outputs):
        offer = replace(offer, outputs=_as_computed(offer))
    for tensor, type_ in (*graph.inputs.items(), *offer.outputs.items()):
        if type_.dtype not in DATATYPES:
            raise TrtxError(f"{tensor!r} is {type_.dtype.name}, for which the Open Inference Protocol has no type.")
    return offer


def _as_computed(offer: Offer) -> dict[str, TensorType]:
    """Where the passes cannot tell an output's type, a run does."""
    if not (sample := offer.valid_sample()):
        raise TrtxError("The types of its outputs cannot be told, as it runs on no inputs that are made up.")
    return {
        name: offer.outputs.get(name) or TensorType(array.dtype, [-1] * array.ndim) for name, array in sample[1].items()
    }


def _with_declared(graph: Graph, shapes: Shapes, precision: str) -> Shapes:
    try:
        profiles, declared = complete_shapes(graph, shapes, precision, None, installed())
    except LackingShapes as lack:
        profiles, declared = [], None
        for note in lack.notes:
            complain("warning", note)
    if not declared:
        return shapes
    complain("note", str(declared))
    for note in declared.notes:
        complain("warning", note)
    return {name: [profile[name] for profile in profiles] for name in profiles[0]}


def _with_batch(graph: Graph, shapes: Shapes, most: int) -> Shapes:
    """An input that lacks only its batch takes that of another input, or else one from 1 to `most`."""
    lacking = {name: graph.inputs[name].shape[1:] for name in unsized_inputs(graph, shapes)}
    for name, sizes in lacking.items():
        if -1 in sizes:
            example = ":".join(
                "x".join(str(open_ if size < 0 else size) for size in (batch, *sizes))
                for batch, open_ in ((1, 32), (min(_OPTIMAL_BATCH, most), 128), (most, 512))
            )
            raise TrtxError(
                f"Input {name!r} is {graph.inputs[name]}, and nothing declares its sizes. "
                f"Give the smallest, the usual and the largest, as in --shape {name}={example}."
            )
    others = [ranges for name, ranges in shapes.items() if graph.inputs[name].shape[:1] == (-1,)]
    batches = (
        [[end[:1] for end in one] for one in others[0]] if others else [[(1,), (min(_OPTIMAL_BATCH, most),), (most,)]]
    )
    filled = {name: [Range(*((*end, *sizes) for end in one)) for one in batches] for name, sizes in lacking.items()}
    return {**shapes, **filled}


def _options_of(settings: Settings) -> dict[str, Any]:
    options = dict(vars(settings))
    profiles = options.pop("profiles")
    return {**options, "shapes": {name: [profile[name] for profile in profiles] for name in profiles[0]}}
