"""The files that commands write."""

import io
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from trtx import Array, TrtxError
from trtx.ext import BFLOAT16, is_built_file, write_atomically


def is_bare_plan(path: Path) -> bool:
    return path.suffix.lower() in (".engine", ".plan")


def names_built_model(path: Path) -> bool:
    return is_bare_plan(path) or path.suffix.lower() == ".trtx" or is_built_file(path)


def check_writable(path: Path, *sources: Path | None) -> None:
    """Refuse now what would otherwise fail, or destroy what is being read, after a long build."""
    try:
        if path.is_dir():
            raise TrtxError(f"Cannot write {path}: it is a folder. Give -o the name of a file.")
        if path.exists() and not path.is_file():
            raise TrtxError(f"Cannot write {path}: it is not a regular file. Give -o the name of one.")
        if path.exists() and any(source and source.exists() and path.samefile(source) for source in sources):
            raise TrtxError(f"Cannot write {path}: the command reads that file. Give -o another name.")
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise TrtxError(
            f"Cannot write {path}: {error.strerror or error}. Give -o a file in a folder that exists and is writable."
        ) from error


def spare_model(path: Path, model: Path) -> None:
    """Which files a loader reads is its own affair, so among a model's only those of our kinds are replaced."""
    folder = (model if model.is_dir() else model.parent).resolve()
    ours = path.suffix.lower() == ".npz" or names_built_model(path)
    if path.exists() and not ours and not is_built_file(model) and path.resolve().parent == folder:
        raise TrtxError(f"Cannot write {path}: it may be one of the model's files. Give -o another name.")


def storable(array: Array) -> Array:
    """NumPy's files have no bfloat16."""
    return array.astype(np.float32) if array.dtype == BFLOAT16 else array


def write_npz(path: Path, arrays: Mapping[str, Array]) -> None:
    """Unlike `np.savez`, this takes any name, such as `file`, and adds no suffix to the path."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, storable(array), allow_pickle=False)
    write_atomically(path, [content.getvalue()])
