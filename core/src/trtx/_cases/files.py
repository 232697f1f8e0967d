"""Finds and reads case files."""

import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from trtx._cases.matrix import expand
from trtx._cases.validation import read_toml, unknown_key
from trtx._errors import TrtxError
from trtx._plugins.registry import Registry, installed
from trtx._records.case import Case, Origin


def read_cases(*paths: str | os.PathLike[str]) -> list[Case]:
    """The cases in files and folders, with their matrices expanded. A file that is named twice is read once."""
    files = {file.resolve(): file for path in paths for file in case_files(Path(path).expanduser())}
    return [case for file in files.values() for case in _read_file(file)]


def shipped_cases(registry: Registry | None = None) -> list[Case]:
    """The cases that the installed packages offer."""
    paths, objects = [], []
    for package, offer in (registry or installed()).offers("trtx_cases"):
        if isinstance(offer, Case):
            objects.append(offer)
        elif isinstance(offer, str | os.PathLike):
            paths.append(offer)
        else:
            raise TrtxError(f"trtx_cases of {package} returned {offer!r:.80}, which is neither a path nor a Case.")
    cases = [*read_cases(*paths), *_told_apart(objects)]
    return [case.located(replace(case.origin, shipped=True)) for case in cases]


def case_files(path: Path) -> list[Path]:
    """The file itself, or the TOML files under a folder, apart from hidden ones and pyproject.toml."""
    if not os.path.exists(path):  # noqa: PTH110 - Path.exists raises on a name that is too long
        raise TrtxError(f"There is no case file or folder at {path}.")
    if not path.is_dir():
        return [path]
    found = []
    for folder, subfolders, names in os.walk(path, onerror=_unreadable):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        names = [name for name in names if not name.startswith(".") and name != "pyproject.toml"]
        found += [Path(folder, name) for name in names if name.lower().endswith(".toml")]
    return sorted(found)


def _unreadable(error: OSError) -> None:
    raise TrtxError(f"Cannot read {error.filename}: {error.strerror}.") from error


def _read_file(path: Path) -> list[Case]:
    document = read_toml(path)
    defaults, tables = document.pop("defaults", {}), document.pop("case", [])
    for key in document:
        raise TrtxError(
            f"{path}: {unknown_key(key, ['case', 'defaults'])} A file holds [[case]] tables and [defaults]."
        )
    if not isinstance(defaults, dict):
        raise TrtxError(f"{path}: defaults must be one table, written [defaults].")
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise TrtxError(f"{path}: each case must be a table that starts with [[case]], in double brackets.")
    if not tables:
        warnings.warn(f"{path} holds no [[case]].", stacklevel=1)
    cases = []
    for number, table in enumerate(tables, 1):
        name = table.get("name", defaults.get("name", f"{path.stem}-{number}"))
        try:
            cases += expand({**table, "name": name}, defaults, Origin(path, path.absolute().parent))
        except TrtxError as error:
            raise TrtxError(f"{path}, case {name!r:.200}: {error}") from error
    return list(_told_apart(cases))


def _told_apart(cases: Iterable[Case]) -> Iterator[Case]:
    """The cases, with a number on each whose label has come before."""
    seen: Counter[str] = Counter()
    for case in cases:
        seen[case.label] += 1
        if (count := seen[case.label]) > 1:
            case = case.located(replace(case.origin, variant=f"{case.origin.variant}~{count}"))
        yield case
