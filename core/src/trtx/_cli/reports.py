"""The report files of `trtx run`, checked before a long run rather than after it."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from trtx._cases.options import Options
from trtx._errors import TrtxError
from trtx._plugins.registry import Registry
from trtx._records.result import Run, to_json
from trtx._store.destination import REPORT, destination


def reports_of(options: Options, registry: Registry) -> dict[Path, Callable[[Run], str]]:
    renderers = {"json": to_json, **dict(offer for _, offer in registry.offers("trtx_reports", tuple))}
    reports = {}
    for kind, name in {"json": options.json_file, "junit": options.junit, "html": options.html}.items():
        if name is None:
            continue
        if kind not in renderers:
            raise TrtxError(f"No installed package writes --{kind} reports. Run `pip install trtx-reports`.")
        path = destination(name, REPORT).resolve()
        if path in reports:
            raise TrtxError(f"Two reports cannot both be written to {name}. Give --{kind} another name.")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path.parent).close()
        except OSError as error:
            raise TrtxError(f"Cannot write {name}: {error.strerror}.") from error
        reports[path] = renderers[kind]
    return reports
