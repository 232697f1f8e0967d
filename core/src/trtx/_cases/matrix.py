"""Turns a `[[case]]` table and its defaults into one case for each combination of its matrix."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from trtx._cases.validation import validated
from trtx._errors import TrtxError, did_you_mean
from trtx._limits import check_limit
from trtx._records.case import Case, Origin

_PLACEHOLDER = re.compile(r"\$[^\W\d][\w-]*(\.[\w-]+)*")
_ITEM_BYTES = 64


def make_cases(
    table: Mapping[str, Any], defaults: Mapping[str, Any] | None = None, *, folder: Path = Path()
) -> list[Case]:
    """The cases of a dict with the keys of a `[[case]]` table: one without a matrix. Paths are relative to `folder`."""
    return expand(table, defaults or {}, Origin(folder=folder))


def expand(table: Mapping[str, Any], defaults: Mapping[str, Any], origin: Origin) -> list[Case]:
    size = _measure(table, _measure(defaults))
    matrix = {**_matrix(defaults), **_matrix(table)}
    check_limit("matrix", math.prod(map(len, matrix.values())), "The matrix")
    own = {key: value for key, value in table.items() if key != "matrix"}
    inherited = {key: value for key, value in defaults.items() if key == "tolerance" or key not in (*own, "matrix")}
    labels = {key: _labels(values) for key, values in matrix.items()}
    cases = []
    for indices in itertools.product(*(range(len(values)) for values in matrix.values())):
        picks = dict(zip(matrix, indices, strict=True))
        chosen = {key: matrix[key][index] for key, index in picks.items()}
        chosen = _substitute(chosen, chosen)  # a matrix's value may name another of its keys
        merged = _merge(_substitute(inherited, chosen), _substitute(own, chosen))
        size = _measure(merged, size)
        case = validated(Case, merged, ("matrix",))
        variant = ",".join(f"{key}={labels[key][index]}" for key, index in picks.items())
        cases.append(case.located(replace(origin, variant=variant)))
    return cases


def _matrix(table: Mapping[str, Any]) -> Mapping[str, Any]:
    matrix = table.get("matrix", {})
    if not isinstance(matrix, Mapping):
        raise TrtxError("matrix must be a table of lists, as in matrix.axis = [0, 1].")
    for key, values in matrix.items():
        if not isinstance(values, list | tuple) or not values:
            raise TrtxError(f"matrix.{key} must be a list of at least one value.")
    return matrix


def _merge(defaults: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    merged = {**defaults, **own}
    if isinstance(defaults.get("tolerance"), dict) and isinstance(own.get("tolerance"), dict):
        both = [*defaults["tolerance"].items(), *own["tolerance"].items()]
        merged["tolerance"] = {precision.lower(): tolerance for precision, tolerance in both}
    return merged


def _substitute(value: Any, chosen: Mapping[str, Any]) -> Any:
    if isinstance(value, Mapping):
        return {key: _substitute(item, chosen) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_substitute(item, chosen) for item in value]
    if not isinstance(value, str) or not _PLACEHOLDER.fullmatch(value):
        return value
    found: Any = chosen
    for key in value[1:].split("."):
        if not isinstance(found, Mapping) or key not in found:
            hint = did_you_mean(key, found) if isinstance(found, Mapping) else ""
            raise TrtxError(f"{value!r} names {key!r}, which the matrix lacks, at least in one combination.{hint}")
        found = found[key]
    return found


def _labels(values: list[Any]) -> list[str]:
    """A word for each value where one tells it apart, else its index."""

    def word(value: Any) -> str:
        if isinstance(value, Mapping):
            value = next((item for item in value.values() if isinstance(item, str)), "")
        text = str(value).lower() if isinstance(value, bool) else str(value)
        return text if re.fullmatch(r"[\w.+-]{1,40}", text) else ""

    words = [word(value) for value in values]
    counts = Counter(words)
    return [text if text and counts[text] == 1 else f"{text}#{index}" for index, text in enumerate(words)]


def _measure(table: Mapping[str, Any], total: int = 0) -> int:
    """`total` plus the table's size in memory, checked as it grows: placeholders can repeat a value many times."""
    level: list[Any] = [table]
    depth = 0
    while level := [item for item in level if isinstance(item, dict | list | tuple)]:
        depth += 1
        total += _ITEM_BYTES * sum(map(len, level))
        check_limit("nesting", depth, "The case")
        check_limit("graph_bytes", total, "The case, with its matrix expanded,")
        level = [item for holder in level for item in (holder.values() if isinstance(holder, dict) else holder)]
    return total
