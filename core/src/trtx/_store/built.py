"""`.trtx` files: the graph, weights and settings, and beside them the program that was built from them."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trtx._errors import TrtxError
from trtx._ir.graph import Graph
from trtx._limits import PastLimit
from trtx._program.program import Program
from trtx._program.settings import Settings
from trtx._store import codec
from trtx._store.container import MAGIC, BlobReader, Blobs, open_container, write_container
from trtx._store.destination import FileKind, destination

BUILT_FILE = FileKind("a .trtx file", re.escape(MAGIC), (".trtx",))
PROGRAM_LAYOUT = 5
"""Raise this when a program's JSON changes. That needs no new format: an older program is rebuilt from its graph."""


@dataclass(frozen=True)
class BuiltFile:
    graph: Graph
    settings: Settings
    environment: Mapping[str, str]
    """What the program was built with and for. It is valid only where all of this is the same."""
    program: Program | None


def is_built_file(path: Path) -> bool:
    if not path.is_file():
        return path.suffix == ".trtx" and not path.is_dir()
    with path.open("rb") as file:
        return path.suffix == ".trtx" or file.read(len(MAGIC)) == MAGIC


def write_built(name: str | os.PathLike[str], built: BuiltFile) -> None:
    path, blobs = destination(name, BUILT_FILE), Blobs()
    content = {
        "graph": codec.encode_graph(built.graph, blobs),
        "settings": codec.encode_settings(built.settings),
        "environment": built.environment,
        "program_layout": PROGRAM_LAYOUT,
        "program": built.program and codec.encode_program(built.program, blobs),
    }
    write_container(path, content, blobs)


def read_built(path: Path, *, plans: bool = True) -> BuiltFile:
    """Read and verify a file. Its plans do not reach TensorRT here, and without `plans` they are left empty."""
    with open_container(path) as (content, blobs):
        return _decode(path, content, blobs, plans=plans)


def _decode(path: Path, content: Any, blobs: BlobReader, *, plans: bool) -> BuiltFile:
    try:
        graph = codec.decode_graph(content["graph"], blobs)
        settings = codec.decode_settings(content["settings"], graph)
        readable = content["program_layout"] == PROGRAM_LAYOUT and content["program"]
        program = codec.decode_program(content["program"], blobs, plans=plans) if readable else None
        if program and (
            (program.inputs[: len(program.inputs) - program.is_random], program.outputs)
            != (tuple(graph.inputs), graph.outputs)
            or any(len(step.guards) != len(settings.profiles) for step in (*program.loops, *program.branches))
            or any(len(step.profiles) != len(settings.profiles) for step in program.engines)
            or any(
                len(step.guards) not in (0, len(settings.profiles)) for step in (*program.kernels, *program.fallbacks)
            )
        ):
            raise ValueError("its program is not that of its graph")
        return BuiltFile(graph, settings, {what: str(value) for what, value in content["environment"].items()}, program)
    except PastLimit:
        raise
    except (*codec.MALFORMED, TrtxError) as error:
        raise TrtxError(f"{path} is malformed ({type(error).__name__}: {error}). Build it again.") from error
