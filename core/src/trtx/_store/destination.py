"""Which file may be written where a user asks for it: one replaces only an earlier one of its own kind."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from trtx._errors import TrtxError

_TEXT = "a text file"
_NAMED = {
    suffix: what
    for what, suffixes in {
        "a built model": ".trtx",
        "a built model's bare plan": ".engine .plan",
        "a file of arrays": ".npz .npy",
        "a model's graph or weights": ".pdmodel .pdiparams .pdparams .onnx",
        "a file of cases or settings": ".toml .yaml .yml",
        "a file of another format": ".h5 .mat .pkl .pt .png .jpg .jpeg",
        _TEXT: ".txt .csv .json .xml .html",
    }.items()
    for suffix in suffixes.split()
}
_HEAD_BYTES = 1024


@dataclass(frozen=True)
class FileKind:
    """A kind of file that trtx writes.

    Attributes:
        name: As in "it is not a .trtx file".
        start: A regular expression that matches how such a file begins.
        suffixes: Those that no other kind of file has. A kind with none is text, which may have any text file's name.
    """

    name: str
    start: bytes
    suffixes: tuple[str, ...] = ()


REPORT = FileKind("a report", rb'\{\s*"version": 1,\s*"device"|(<\?xml[^>]*>)?\s*<testsuite|<.*<title>trtx on ')


def destination(name: str | os.PathLike[str], kind: FileKind) -> Path:
    """The path to write to, unless that would destroy other data or give the file a misleading name.

    Pass the text as the user gave it, since a `Path` forgets a slash at its end.
    """
    text = os.fspath(name)
    path = Path(text).expanduser()
    try:
        if text.rpartition("/")[2] in ("", ".", "..") or path.is_dir():
            example = path / f"NAME{''.join(kind.suffixes[:1])}"
            raise TrtxError(f"Cannot write {text or '.'}: it is a folder. Name a file in it, such as {example}.")
        if path.exists() and not path.is_file():
            raise TrtxError(f"Cannot write {text}: it is a pipe or a device. Name a regular file.")
        target = Path(os.path.realpath(path))
        for one in (path, target):
            _refuse_other_name(one, kind)
        if target.exists() and target.suffix.lower() not in kind.suffixes and not _is_kind_or_empty(target, kind):
            raise TrtxError(
                f"Cannot write {text}: it exists and is not {kind.name}, so it may be one of the model's files or "
                "other data. Choose another name, or remove it first."
            )
    except OSError as error:
        raise TrtxError(f"Cannot write {text}: {error.strerror or error}.") from error
    return path


def _refuse_other_name(path: Path, kind: FileKind) -> None:
    suffix = path.suffix.lower()
    what = _NAMED.get(suffix)
    if what and suffix not in kind.suffixes and (kind.suffixes or what != _TEXT):
        remedy = f"End the name in {' or '.join(kind.suffixes)}" if kind.suffixes else "Choose another name"
        raise TrtxError(f"Cannot write {kind.name} to {path}, which names {what}. {remedy}.")


def _is_kind_or_empty(path: Path, kind: FileKind) -> bool:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    return not head or bool(re.match(kind.start, head, re.DOTALL))
