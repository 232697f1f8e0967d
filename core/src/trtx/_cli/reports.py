"""The report files of `trtx run`, checked before a long run rather than after it."""

import os
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from trtx._cases.case import Case
from trtx._cases.options import Options
from trtx._cases.result import Run, to_json
from trtx._errors import TrtxError
from trtx._plugins.registry import Registry


def reports_of(options: Options, cases: Sequence[Case], registry: Registry) -> dict[Path, Callable[[Run], str]]:
    renderers = {"json": to_json, **dict(offer for _, offer in registry.offers("trtx_reports"))}
    reports = {}
    for kind, name in {"json": options.json_file, "junit": options.junit, "html": options.html}.items():
        if name is None:
            continue
        if kind not in renderers:
            raise TrtxError(f"No installed package writes --{kind} reports. Run `pip install trtx-reports`.")
        path = Path(name).expanduser().resolve()
        if path in reports:
            raise TrtxError(f"Two reports cannot both be written to {name}. Give --{kind} another name.")
        try:
            if path.suffix.lower() == ".toml" or (path.exists() and not path.is_file()):
                raise TrtxError(f"--{kind} takes the name of a report file to write, and {name} is not one.")
            if path.exists() and (reader := next((case for case in cases if _may_read(case, path)), None)):
                raise TrtxError(f"Cannot write {name}: case {reader.name!r} may read it. Give --{kind} another name.")
            path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path.parent).close()
        except OSError as error:
            raise TrtxError(f"Cannot write {name}: {error.strerror}.") from error
        reports[path] = renderers[kind]
    return reports


def _may_read(case: Case, path: Path) -> bool:
    def resolved(text: str) -> Path:
        return Path(os.path.realpath(case.origin.locate(text)))

    files = [case.data, case.golden, *(tensor.file for tensor in (*case.inputs.values(), *case.weights.values()))]
    if any(text is not None and resolved(text) == path for text in files):
        return True
    if case.origin.file and path == case.origin.file.resolve():
        return True
    if case.model is None:
        return False
    model = resolved(case.model)
    # Which files a loader reads is its own affair, so among a model's only an earlier report is replaced.
    return path.parent == (model if model.is_dir() else model.parent) and not _is_report_or_empty(path)


def _is_report_or_empty(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(re.match(rb'$|<|\{\s*"version"', file.read(64)))
