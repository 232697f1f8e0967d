"""Finds a model's files, and explains the files that are often mistaken for them."""

import io
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from trtx import TrtxError
from trtx.tooling import check_limit, needing_memory

EXPORT = "Export an inference model with paddle.jit.save, or with the toolkit's export_model.py, and load that."
_CHECKPOINT = f"is a training checkpoint, not part of an inference model. {EXPORT}"
_ONNX = (
    "is an ONNX file, and trtx reads Paddle's own format. "
    "Load the Paddle model that it was made from (*.pdmodel or *.json), or give it to TensorRT's trtexec."
)
_ARCHIVE = "is an archive. Unpack it, and load the folder."
_LFS = "is a Git LFS pointer, not the file itself. Run `git lfs pull`, or download the file again."

_BY_CONTENT = {
    rb"(\xef\xbb\xbf)?version https://git-lfs": _LFS,
    rb"\x80[\x02-\x05]": _CHECKPOINT,  # a pickle
    rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a]": _ONNX,
    rb"PK\x03\x04|\x1f\x8b|.{257}ustar[\0 ]": _ARCHIVE,
    rb"\s*<(!DOCTYPE|!doctype|html|\?xml)": "is a web page, which a failed download leaves. Download it again.",
}
_START = 4096  # bytes that tell what a file is
_BY_SUFFIX = {
    **dict.fromkeys((".pdparams", ".pdopt", ".pdstates", ".pdema"), _CHECKPOINT),
    **dict.fromkeys((".tar", ".tgz", ".gz", ".zip"), _ARCHIVE),
    ".onnx": _ONNX,
}
_BARE_GRAPHS = ("__model__", "model")
_BARE_WEIGHTS = ("__params__", "params")


class Damage(ValueError):
    """What is wrong with a file, as a clause for its user."""


class MissingWeights(TrtxError):
    pass


def is_json(data: bytes) -> bool:
    return bool(re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"', data))


def find_graph(path: Path) -> Path | None:
    """The graph file that a folder, file or prefix stands for. None if nothing there has to do with Paddle."""
    if path.is_dir():
        return _graph_in(path)
    if path.is_file() and _is_graph(path):
        return path
    prefix = path.with_suffix("") if path.suffix == ".pdiparams" else path
    candidates = (Path(f"{prefix}.json"), Path(f"{prefix}.pdmodel"))
    if graphs := [file for file in candidates if file.is_file() and _is_graph(file)]:
        return _only_graph(graphs, path)
    if path.is_file():
        _refuse_other(path)
        _refuse_content(_head(path), str(path))
    for suffix in (".pdiparams", ".pdparams"):
        if Path(f"{prefix}{suffix}").is_file():
            _refuse_other(Path(f"{prefix}{suffix}"))
    return None


def require_graph(path: Path) -> Path:
    """Like `find_graph`, for a caller who says that the path is a Paddle model, whatever its name."""
    if graph_file := find_graph(path) or (path if path.is_file() else None):
        return graph_file
    raise TrtxError(f"There is no Paddle model at {path}. Give its folder, or its *.pdmodel or *.json file.")


def find_weights(graph_file: Path, names: Collection[str]) -> Path:
    """The combined weights file of a graph, or its folder if that has a file per weight."""
    folder, expected = graph_file.parent, graph_file.with_suffix(".pdiparams")
    # Beside model.pdmodel, model.pdiparams is not the weights of the graph file named "model".
    is_taken = not graph_file.suffix and any(graph_file.with_suffix(end).is_file() for end in (".pdmodel", ".json"))
    if expected.is_file() and not is_taken:
        return expected
    files = _files_in(folder)
    if len({file.stem for file in files if _is_graph(file)} | {graph_file.stem}) == 1 or not graph_file.suffix:
        others = {file.stem for file in files if _is_graph(file)}
        combined = [f for f in files if f.name in _BARE_WEIGHTS or (f.suffix == ".pdiparams" and f.stem not in others)]
        if combined and {file.name for file in files if file not in combined}.issuperset(names):
            raise TrtxError(
                f"The weights of {graph_file} are ambiguous: there is both {_listed(combined)} and a file per weight. "
                "Remove those of the other export."
            )
        if len(combined) == 1:
            return combined[0]
        if combined:
            raise TrtxError(
                f"{folder} has several weights files: {_listed(combined)}. Name the right one {expected.name}."
            )
    present = {entry.name for entry in folder.iterdir()}
    if any(name.split("/")[0] in present or name.startswith(("/", "..")) for name in names):
        return folder
    if graph_file.with_suffix(".pdparams").is_file():
        return graph_file.with_suffix(".pdparams")  # its content tells whether it is a checkpoint
    raise MissingWeights(
        f"The weights of {graph_file} are missing: it needs {len(names)}, and there is no {expected.name}, params, "
        "__params__ or file per weight beside it. Copy the weights file from the same export into its folder."
    )


@contextmanager
def opened(source: str | os.PathLike[str] | bytes, what: str) -> Iterator[tuple[io.BufferedIOBase, int, str]]:
    """The "graph" or the "weights" as a stream, with its size and what to call it in messages."""
    if not isinstance(source, bytes) and not Path(source).is_file():
        raise TrtxError(f"The {what} file {Path(source)} is missing. Copy it from the same export.")
    label = f"The {what} buffer" if isinstance(source, bytes) else str(source)
    with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
        start, size = file.read(_START), file.seek(0, os.SEEK_END)
        check_limit("graph_bytes" if what == "graph" else "file_bytes", size, label)
        if not start.startswith((b"\x0a", b"\0\0\0\0")):  # how a protobuf graph and weights begin
            _refuse_content(start, label)
        file.seek(0)
        with needing_memory(f"reading {label}, which has {size:,} bytes"):
            yield file, size, label


def _graph_in(folder: Path) -> Path | None:
    files = _files_in(folder)
    if graphs := [file for file in files if _is_graph(file)]:
        return _only_graph(graphs, folder)
    for file in sorted(files, key=lambda file: _BY_SUFFIX.get(file.suffix) == _ARCHIVE):
        _refuse_other(file)
    if inner := [file for pattern in ("*/*.pdmodel", "*/*.pdiparams", "*/__model__") for file in folder.glob(pattern)]:
        raise TrtxError(f"{folder} holds no model itself. Give a model's own folder, such as {min(inner).parent}.")
    return None


def _only_graph(graphs: Sequence[Path], given: Path) -> Path:
    if len(graphs) == 1:
        return graphs[0]
    if len({file.stem for file in graphs}) > 1:
        raise TrtxError(
            f"{given} is ambiguous, since it holds several models: {_listed(graphs)}. Give the path of one of them."
        )
    raise TrtxError(
        f"{given} is ambiguous, since it stands for several graph files: {_listed(graphs)}. One may be left from an "
        "older export, which would run on the newer weights. Give the path of the file that you mean."
    )


def _is_graph(file: Path) -> bool:
    if file.suffix.lower() == ".json":  # folders hold other JSON files too
        head = _head(file)
        marked = b'"base_code"' in head or b'"regions"' in head
        return marked or (file.with_suffix(".pdiparams").is_file() and not file.with_suffix(".pdmodel").is_file())
    return file.suffix.lower() == ".pdmodel" or file.name in _BARE_GRAPHS


def _refuse_other(file: Path) -> None:
    if file.suffix == ".pdiparams" or file.name in _BARE_WEIGHTS:
        raise TrtxError(
            f"{file} holds only weights. Load the graph file (*.pdmodel, *.json or __model__) from the same export, "
            "with the weights beside it."
        )
    if why := _BY_SUFFIX.get(file.suffix.lower()):
        raise TrtxError(f"{file} {why}")


def _refuse_content(data: bytes, label: str) -> None:
    for pattern, why in _BY_CONTENT.items():
        if re.match(pattern, data, re.DOTALL):
            raise TrtxError(f"{label} {why}")


def _files_in(folder: Path) -> list[Path]:
    # macOS leaves a "._NAME" beside each file that it archives.
    return sorted(file for file in folder.iterdir() if file.is_file() and not file.name.startswith("._"))


def _head(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(1024)


def _listed(files: Collection[Path]) -> str:
    return ", ".join(sorted(file.name for file in files))
