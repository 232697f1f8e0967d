"""The options of a run: from flags, else the environment, else `[tool.trtx]`."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictInt

from trtx._cases.validation import read_toml, validated
from trtx._cases.workers import TIMEOUT
from trtx._errors import TrtxError
from trtx._records.case import Count, Names, Precision, ShapeMode, Table


def _words(value: Any) -> Any:
    listed = [value] if isinstance(value, str) else value
    if isinstance(listed, list) and all(isinstance(text, str) for text in listed):
        return [word for text in listed for word in text.split(",")]
    return value


def _shard(value: Any) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", str(value))
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ValueError(f"must be I/N with I from 1 to N, such as 1/4, not {value!r}")
    return int(match[1]), int(match[2])


class Options(Table):
    paths: Names = ()
    k: Names = ()
    precision: Annotated[tuple[Precision, ...], BeforeValidator(_words)] = ()
    shapes: Annotated[tuple[ShapeMode, ...], BeforeValidator(_words)] = ()
    device: str = "auto"
    jobs: Annotated[StrictInt, Field(ge=1, le=1024)] = 1
    shard: Annotated[tuple[int, int], BeforeValidator(_shard)] = (1, 1)
    seed: Count = 0
    timeout: Annotated[float, Field(gt=0)] = TIMEOUT
    json_file: str | None = Field(None, alias="json")
    junit: str | None = None
    html: str | None = None


def run_options(folder: Path, **flags: Any) -> Options:
    """The options of `trtx run`, named as its flags. Those not given come from the nearest pyproject.toml."""
    given = {key: value for key, value in flags.items() if value not in (None, [], ())}
    variable = {"device": device} if (device := os.environ.get("TRTX_DEVICE")) else {}
    return validated(Options, {**_project_table(folder), **variable, **given})


def _project_table(folder: Path) -> dict[str, Any]:
    files = (parent / "pyproject.toml" for parent in (folder, *folder.parents))
    file = next((file for file in files if file.is_file()), None)
    tools = read_toml(file).get("tool") if file else None
    if not file or not isinstance(tools, dict) or "trtx" not in tools:
        return {}
    try:
        options = validated(Options, tools["trtx"])
    except TrtxError as error:
        raise TrtxError(f"{file}, [tool.trtx]: {error}") from error

    def located(path: str) -> str:
        return os.path.relpath(file.parent / path) + "/" * path.endswith("/")

    reports = {key: located(path) for key, path in tools["trtx"].items() if key in ("json", "junit", "html")}
    return {**tools["trtx"], **reports, "paths": [located(path) for path in options.paths]}
