"""From a model's files to a graph."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from trtx import Array, Graph, TensorType, TrtxError
from trtx.ext import Outline, Registry, installed
from trtx.tooling import needing_memory
from trtx_paddle import _files, _weights
from trtx_paddle._findings import Findings
from trtx_paddle._json import read_json
from trtx_paddle._lower import lower
from trtx_paddle._program import Program
from trtx_paddle._protobuf import read_protobuf

Source = str | os.PathLike[str] | bytes


def load(
    model: Source,
    params: Source | None = None,
    *,
    weights: Mapping[str, Array] | None = None,
    registry: Registry | None = None,
) -> Graph:
    """Read a Paddle inference model.

    Args:
        model: Its folder, graph file or prefix, or the graph file's bytes.
        params: Its combined weights file or that file's bytes, or a folder with a file per weight.
            By default they are looked for beside the graph file.
        weights: Arrays by name, instead of `params`. See `weight_types`.
        registry: Plugins other than the installed ones.
    """
    if params is not None and weights is not None:
        raise TrtxError("Give either params or weights, not both.")
    registry = registry or installed()
    with _reading(), needing_memory("loading a Paddle model"):
        program, graph_file = _read_program(model, registry)
        if weights is not None:
            values = _weights.take_given(program, weights)
        else:
            values = _read_weights(program, graph_file, params)
        return replace(lower(program, values, registry), file=graph_file)


def outline(graph_file: Path, registry: Registry) -> Outline:
    program, _ = _read_program(graph_file, registry)
    try:
        weights, has_weights = _read_weights(program, graph_file, None), True
    except _files.MissingWeights:
        weights, has_weights = _weights.made_up(program), False
    findings = Findings(program.positions, program.weights)
    try:
        graph = lower(program, weights, registry, findings)
    except TrtxError as error:
        if findings.refusals:  # what went wrong after it may only follow from it
            raise TrtxError(next(iter(findings.refusals.values()))) from error
        raise
    refusals = {name: why.replace(program.label, "the model") for name, why in findings.refusals.items()}
    return Outline(replace(graph, file=graph_file), has_weights, findings.signatures, refusals)


def weight_types(model: Source) -> dict[str, TensorType]:
    """The weights that a model's graph declares, in the order of a combined weights file."""
    with _reading():
        return dict(sorted(_read_program(model, installed())[0].weights.items()))


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TrtxError(f"Cannot read the model: {error}") from error


def _read_program(model: Source, registry: Registry) -> tuple[Program, Path | None]:
    graph_file = None if isinstance(model, bytes) else _files.require_graph(Path(model).expanduser())
    with _files.opened(graph_file or model, "graph") as (file, size, label):
        data = file.read(size)
    if _files.is_json(data) or (graph_file and graph_file.suffix.lower() == ".json"):
        return read_json(data, label, registry), graph_file
    return read_protobuf(data, label), graph_file


def _read_weights(program: Program, graph_file: Path | None, params: Source | None) -> dict[str, Array]:
    if params is None:
        if not program.weights:
            return {}
        if graph_file is None:
            raise TrtxError(f"The graph has {len(program.weights)} weights, but none were given. Pass params too.")
        params = _files.find_weights(graph_file, program.weights)
    if not isinstance(params, bytes):
        params = Path(params).expanduser()
        if params.is_dir():
            return _weights.read_separate(program, params)
        if not program.weights and not params.exists():  # scripts name the file whether or not Paddle wrote one
            return {}
    with _files.opened(params, "weights") as stream:
        return _weights.read_combined(program, *stream)
