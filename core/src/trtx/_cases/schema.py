"""The JSON Schema of case files. `python -m trtx._cases.schema > docs/case.schema.json` renews the published one."""

import json
from typing import Any

from trtx._records.case import Case

_PLACEHOLDER = {"$ref": "#/$defs/Placeholder"}
_SHAPE_TEXT = {"type": "string", "pattern": r"^([-0-9xX,* ()\[\]]*|scalar)$"}


def case_file_schema() -> str:
    generated = Case.model_json_schema()
    tables = {**generated.pop("$defs"), "Case": generated}
    for table in tables.values():
        if "properties" in table:
            table["properties"] = {key: _as_written(schema) for key, schema in table["properties"].items()}
    tables["Case"]["description"] = "A graph, its inputs, and what is expected of it."
    tables["Case"]["properties"]["matrix"] = {
        "description": "Lists, of which every combination is run.",
        "type": "object",
        "additionalProperties": {"type": "array", "minItems": 1},
    }
    tables["Placeholder"] = {"description": "A value from the matrix.", "type": "string", "pattern": r"^\$."}
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "trtx case file",
        "type": "object",
        "additionalProperties": False,
        "properties": {
            "defaults": {"$ref": "#/$defs/Case"},
            "case": {"type": "array", "items": {"$ref": "#/$defs/Case"}},
        },
        "$defs": tables,
    }
    return json.dumps(schema, indent=1, sort_keys=True).replace("$defs", "definitions")


def _as_written(schema: dict[str, Any]) -> dict[str, Any]:
    """Widen the schema of a checked value to what a file may hold for it: a placeholder anywhere, and short forms."""
    choices = []
    for choice in schema.get("anyOf", [schema]):
        choice = {key: value for key, value in choice.items() if key not in ("title", "description", "default")}
        if choice.get("type") == "null":  # TOML has none
            continue
        if choice.pop("prefixItems", None):  # a range
            choice["items"] = {"type": "number"}
        elif choice.get("items", {}).get("type") == "string":
            choices.append(choice["items"])
        elif choice.get("items", {}).get("type") == "integer":
            choices.append(_SHAPE_TEXT)
        for key in ("items", "additionalProperties"):
            if isinstance(choice.get(key), dict):
                choice[key] = _as_written(choice[key])
        choices.append(choice)
    described = {"description": schema["description"]} if "description" in schema else {}
    return {**described, "anyOf": [*choices, _PLACEHOLDER]}


if __name__ == "__main__":
    print(case_file_schema())
