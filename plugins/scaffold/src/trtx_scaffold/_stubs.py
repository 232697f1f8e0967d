"""Works out the Python and the case with which the work on a missing op can start."""

import keyword
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from reprlib import repr as brief
from typing import Any

import tomli_w

from trtx import Op, TensorType, TrtxError
from trtx.ext import SlotUse, installed
from trtx.tooling import MissingOp, all_ops, complain, find_gaps, op_table, read_outline

_RESERVED = ("net", "draw", "trtx_cases", "trtx_converters", "hookimpl", "sorted", "list")
_SAMPLE_SIZE = 2
"""For an axis that the model leaves dynamic."""
_UNTYPED = TensorType("float32", (-1,))


@dataclass(frozen=True)
class Parameter:
    """A slot or an attribute. `seen` says what the model has there, and `example` is Python that gives the like."""

    name: str
    annotation: str
    is_optional: bool
    seen: str
    example: str


@dataclass(frozen=True)
class Stub:
    """What the template of an op's module needs.

    Attributes:
        keywords: For `converter`.
        returns: The annotation of the results, with Array for each tensor.
        unnamable: Attributes whose names no Python parameter can have.
        case: The case file, or nothing for an op with regions.
    """

    type: str
    module: str
    slots: list[Parameter]
    attributes: list[Parameter]
    regions: list[str]
    keywords: Mapping[str, object]
    returns: str
    unnamable: list[str]
    case: str


def stubs_for(model: Path) -> list[Stub]:
    """One for each op of the model that no installed package offers."""
    outline = read_outline(model, installed())
    gaps = find_gaps(outline, installed())
    for (_, problem), ops in gaps.forms.items():
        complain("note", f"Nothing is written for {ops[0]}, since its type is supported. But {problem}.")
    if not gaps.missing:
        raise TrtxError(f"Every type of op in {model} is supported already, so there is no package to start.")
    read = {*outline.graph.outputs, *(name for op in all_ops(outline.graph.ops) for name in op.reads)}
    read.update(name for op in all_ops(outline.graph.ops) for one in op.regions.values() for name in one.results)
    stubs: list[Stub] = []
    for missing in gaps.missing:
        stubs.append(_stub(missing, _identifier(missing.type, ["cases", *(one.module for one in stubs)]), read))
    return stubs


def _stub(missing: MissingOp, module: str, read: Collection[str]) -> Stub:
    attributes = {name: values for name, values in missing.attributes.items() if name.isidentifier() and name != "net"}
    keywords = [_attribute(name, values, missing) for name, values in attributes.items()]
    slots: dict[str, Parameter] = {}
    for slot, use in _inputs(missing).items():
        name = _identifier(slot, [one.name for one in (*keywords, *slots.values())])
        is_optional = any(slot not in op.inputs for op in missing.ops) or any(one.is_optional for one in slots.values())
        slots[slot] = _slot(name, use, is_optional=is_optional)
    outputs = _outputs(missing, read)
    irregular = {one.name: slot for slot, one in slots.items() if slot != one.name.title().replace("_", "")}
    lists = {slot for slot, use in missing.signature.outputs.items() if use.is_list}
    results = ["list[Array]" if slot in lists else "Array" for slot in outputs]
    return Stub(
        missing.type,
        module,
        list(slots.values()),
        keywords,
        list(missing.ops[0].regions),
        {"outputs": tuple(outputs), **({"slots": irregular} if irregular else {})},
        results[0] if len(results) == 1 else f"tuple[{', '.join(results)}]",
        [name for name in missing.attributes if name not in attributes],
        "" if missing.ops[0].regions else _case(missing, outputs),
    )


def _identifier(text: str, taken: Collection[str]) -> str:
    snake = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", text).lower()
    name = re.sub(r"[^a-z0-9]+", "_", snake).strip("_")[:60]
    name = name if name[:1].isalpha() else f"op_{name}"
    while name in taken or name in _RESERVED or keyword.iskeyword(name):
        name += "_"
    return name


def _inputs(missing: MissingOp) -> dict[str, SlotUse]:
    """The slots of all its ops. Those that some leave out come last, unless the file fixes their order."""
    slots = dict(missing.signature.inputs)
    for op in missing.ops:
        for slot, names in op.inputs.items():
            use = slots.get(slot, SlotUse(()))
            slots[slot] = SlotUse(use.types, use.is_list or len(names) > 1)
    if missing.signature.by_position:
        return slots
    return dict(sorted(slots.items(), key=lambda item: any(item[0] not in op.inputs for op in missing.ops)))


def _outputs(missing: MissingOp, read: Collection[str]) -> list[str]:
    """The slots that the model needs. Results by position also keep the ones before those."""
    slots = list(dict.fromkeys([*missing.signature.outputs, *(slot for op in missing.ops for slot in op.outputs)]))
    used = [slot for slot in slots if any(name in read for op in missing.ops for name in op.outputs.get(slot, ()))]
    return slots[: slots.index(used[-1]) + 1] if missing.signature.by_position else used


def _slot(name: str, use: SlotUse, *, is_optional: bool) -> Parameter:
    seen = "; ".join(map(_tensor_words, use.types)) or "left out of the first op"
    drawn = [_drawn(type_ or _UNTYPED) for type_ in use.types]
    example = "None" if not drawn else f"[{', '.join(drawn)}]" if use.is_list else drawn[0]
    return Parameter(name, "list[Array]" if use.is_list else "Array", is_optional, seen, example)


def _tensor_words(type_: TensorType | None) -> str:
    if type_ is None:
        return "a tensor"
    return str(type_) if type_.value is None else f"the constant {brief(type_.value.tolist())}"


def _drawn(type_: TensorType) -> str:
    if type_.value is not None:
        return f"np.array({_literal(type_.value.tolist())}, {type_.dtype.name!r})"
    return f"draw.tensor({_sample_shape(type_)}, {type_.dtype.name!r})"


def _sample_shape(type_: TensorType) -> list[int]:
    return [_SAMPLE_SIZE if size < 0 else size for size in type_.shape]


def _attribute(name: str, values: list[object], missing: MissingOp) -> Parameter:
    annotation = " | ".join(dict.fromkeys(_annotation(value) for value in values))
    is_optional = any(name not in op.attrs for op in missing.ops)
    seen = " or ".join(map(brief, values[:4]))
    return Parameter(name + "_" * keyword.iskeyword(name), annotation, is_optional, seen, _literal(values[0]))


def _annotation(value: object) -> str:
    if isinstance(value, list):
        return f"list[{_annotation(value[0]) if value else 'int'}]"
    return type(value).__name__ if type(value) in (bool, int, float, str) else "object"


def _literal(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    return f"float({repr(value)!r})" if repr(value) in ("inf", "-inf", "nan") else repr(value)


def _case(missing: MissingOp, outputs: list[str]) -> str:
    """The model's first op of this type, by itself."""
    first, case = missing.ops[0], dict[str, Any](name=missing.type, inputs={}, weights={})

    def names(slot: str, tensors: tuple[str, ...], side: str) -> list[str]:
        return [f"{side}_{slot}" + f"_{index}" * (len(tensors) > 1) for index in range(len(tensors))]

    inputs = {slot: names(slot, tensors, "in") for slot, tensors in first.inputs.items()}
    for slot, tensors in inputs.items():
        types = missing.signature.inputs.get(slot, SlotUse(())).types
        for index, name in enumerate(tensors):
            type_ = next(iter(types[index:]), None) or _UNTYPED
            table: dict[str, Any] = {"shape": _sample_shape(type_), "dtype": type_.dtype.name}
            if type_.value is None:
                case["inputs"][name] = table
            else:
                case["weights"][name] = {**table, "value": type_.value.ravel().tolist()}
    written = {slot: names(slot, first.outputs[slot], "out") for slot in outputs if slot in first.outputs}
    case["ops"] = [op_table(Op(first.type, inputs, written, first.attrs))]
    text = tomli_w.dumps({"case": [{key: value for key, value in case.items() if value}]})
    return re.sub(r"(?<=\[)\n +|,\n *(?=\])", "", text).replace(",\n    ", ", ")  # each list on one line
