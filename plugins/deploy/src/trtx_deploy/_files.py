"""The files that commands write."""

import io
import tempfile
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from trtx import Array, TrtxError
from trtx.ext import BFLOAT16
from trtx.tooling import FileKind, destination, write_atomically

NPZ = FileKind("a .npz file", rb"PK\x03\x04.{26}[^\0]*\.npy", (".npz",))
NPY = FileKind("a .npy file", rb"\x93NUMPY", (".npy",))
BARE_PLAN = FileKind("a bare plan", rb"[fp]trt", (".engine", ".plan"))


def is_bare_plan(path: Path) -> bool:
    return path.suffix.lower() in BARE_PLAN.suffixes


def holds_one_array(path: Path) -> bool:
    """Whether a file of data is .npy. As for `np.load`, its content counts for more than its name."""
    with suppress(OSError), path.expanduser().open("rb") as file:  # the reader reports what is wrong
        if (start := file.read(6)).startswith((b"PK", b"\x93NUMPY")):
            return not start.startswith(b"PK")
    return path.suffix.lower() in NPY.suffixes


def writable(name: str, kind: FileKind, *sources: Path | None) -> Path:
    """Refuse now what would otherwise fail, or destroy something, after a long build."""
    path = Path(name).expanduser()
    try:
        if path.is_file() and any(source and source.exists() and path.samefile(source) for source in sources):
            raise TrtxError(f"Cannot write {path}: the command reads that file. Give -o another name.")
        tempfile.TemporaryFile(dir=destination(name, kind).resolve().parent).close()
    except OSError as error:
        raise TrtxError(
            f"Cannot write {path}: {error.strerror or error}. Give -o a file in a folder that exists and is writable."
        ) from error
    return path


def storable(array: Array) -> Array:
    """NumPy's files have no bfloat16."""
    return array.astype(np.float32) if array.dtype == BFLOAT16 else array


def write_npy(path: Path, array: Array) -> None:
    content = io.BytesIO()
    np.save(content, storable(array), allow_pickle=False)
    write_atomically(path, [content.getvalue()])


def write_npz(path: Path, arrays: Mapping[str, Array]) -> None:
    """Unlike `np.savez`, this takes any name, such as `file`, and adds no suffix to the path."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, storable(array), allow_pickle=False)
    write_atomically(path, [content.getvalue()])
