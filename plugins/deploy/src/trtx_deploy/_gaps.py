"""The part of `trtx inspect` that tells what a model lacks, and what to do about it."""

import json
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from trtx import TensorType
from trtx.ext import SlotUse
from trtx.tooling import Gaps, MissingOp, columns, say
from trtx_deploy._words import counted

Report = dict[str, Any]

_LISTED = 4
_LONGEST_VALUE = 60


def gaps_report(gaps: Gaps) -> Report:
    return {
        "unsupported": {one.type: len(one.ops) for one in gaps.missing},
        "missing": list(map(_missing_row, gaps.missing)),
        "invalid": [
            {"type": type_, "problem": problem, "ops": list(map(str, ops))}
            for (type_, problem), ops in gaps.forms.items()
        ],
    }


def _missing_row(missing: MissingOp) -> Report:
    return {
        "type": missing.type,
        "ops": list(map(str, missing.ops)),
        "within": list(map(str, missing.within)),
        "by_position": missing.signature.by_position,
        "inputs": _slot_rows(missing.signature.inputs),
        "outputs": _slot_rows(missing.signature.outputs),
        "attributes": _plain(missing.attributes),
        "regions": list(missing.ops[0].regions),
    }


def _plain(value: object) -> Any:
    """JSON has no NaN and no infinity, so those become text."""
    return json.loads(json.dumps(value, default=str), parse_constant=str)


def _slot_rows(slots: Mapping[str, SlotUse]) -> list[Report]:
    return [
        {"slot": slot, "is_list": use.is_list, "tensors": list(map(_tensor_words, use.types))}
        for slot, use in slots.items()
    ]


def _tensor_words(type_: TensorType | None) -> str:
    if type_ is None:
        return "a tensor"
    return str(type_) if type_.value is None else f"{type_}, the constant {_short(type_.value.tolist())}"


def _short(value: object) -> str:
    text = repr(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]} ..."


def _some(words: list[str], joint: str = ", ") -> str:
    return joint.join(words[:_LISTED]) + f", and {len(words) - _LISTED} more" * (len(words) > _LISTED)


def show_gaps(report: Report) -> None:
    if report["missing"]:
        say("\nUnsupported ops, which no installed package offers")
    for row in report["missing"]:
        inside = f", inside {_some(row['within'])}" * bool(row["within"])
        say(f"  {row['type']}: {counted(len(row['ops']), 'time')}{inside}. The first is {row['ops'][0]}")
        columns([("", *line) for line in _lines(row)])
    if report["invalid"]:
        say("\nUnsupported forms of ops that are otherwise supported")
        columns([(row["ops"][0], counted(len(row["ops"]), "time"), row["problem"]) for row in report["invalid"]])


def _lines(row: Report) -> Iterator[tuple[str, str]]:
    for side, named, numbered in (("inputs", "input", "JSON operand"), ("outputs", "output", "JSON result")):
        for index, slot in enumerate(row[side]):
            label = f"{numbered} {index} ({slot['slot']})" if row["by_position"] else f"{named} {slot['slot']}"
            tensors = _some(slot["tensors"], "; ")
            yield label, "a list: " * slot["is_list"] + tensors if tensors else "left out"
    for name, values in row["attributes"].items():
        yield f"attribute {name}", _some(list(map(_short, values)), " or ")
    for name in row["regions"]:
        yield f"region {name}", ""


def refusal(report: Report) -> str:
    """Why the model cannot be converted, and the remedy. It is empty if nothing stands in the way."""
    sentences = []
    if report["unsupported"]:
        sentences.append(
            f"No installed package offers {', '.join(report['unsupported'])}. Install one that does, or start one with "
            f"`trtx new --from {shlex.quote(report['model'])}`."
        )
    if problems := [f"{row['ops'][0]}: {row['problem']}" for row in report["invalid"]]:
        sentences.append(
            f"trtx cannot convert {_some(problems, '; ')}. Export the model without that, or write a converter that "
            "takes it and overrides the installed one."
        )
    return " ".join(sentences)
