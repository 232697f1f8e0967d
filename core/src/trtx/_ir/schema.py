"""An op's schema, read from its reference's signature."""

import inspect
import keyword
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from trtx._errors import TrtxError, did_you_mean
from trtx._ir.graph import Op

T = TypeVar("T")
REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class Slot:
    """An input slot: `name` as ops spell it, `parameter` as the reference does."""

    name: str
    parameter: str
    many: bool
    optional: bool


def _snake(slot: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", slot).lower()


class Schema:
    """The input slots, attributes and regions of one op type. `attrs` maps each to its default, or to `REQUIRED`."""

    def __init__(self, reference: Callable[..., Any], irregular: Mapping[str, str]) -> None:
        parameters = inspect.signature(reference).parameters.values()
        keywords = [p for p in parameters if p.kind is p.KEYWORD_ONLY]
        self.regions = tuple(p.name for p in keywords if re.search(r"\bCallable\b", str(p.annotation)))
        self.attrs: dict[str, Any] = {p.name: p.default for p in keywords if p.name not in self.regions}
        self._numeric = {p.name for p in parameters if p.annotation in (bool, int, float, "bool", "int", "float")}
        self.slots = tuple(
            Slot(
                name=irregular.get(p.name) or self._spell(p.name),
                parameter=p.name,
                many=bool(re.search(r"\b(list|List|Sequence)\[|^<class 'list'>$|^list$", str(p.annotation))),
                optional=p.default is not REQUIRED,
            )
            for p in parameters
            if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        )
        regular = [slot for slot in self.slots if slot.parameter not in irregular]
        self._by_name = {slot.name: slot for slot in self.slots}
        self._by_parameter = {slot.parameter: slot for slot in regular}

    def _spell(self, parameter: str) -> str:
        stem = parameter.removesuffix("_tensor")
        return "".join(map(str.capitalize, (stem if stem in self.attrs else parameter).split("_")))

    def slot(self, name: str) -> Slot | None:
        return self._by_name.get(name) or self._by_parameter.get(_snake(name))

    def attributes(self, op: Op) -> dict[str, Any]:
        """The op's attributes with the defaults filled in. One named like a keyword gains a `_`."""
        given = {f"{name}_" if keyword.iskeyword(name) else name: value for name, value in op.attrs.items()}
        for name in given:
            if name not in self.attrs:
                known = did_you_mean(name, self.attrs) or f" It knows: {', '.join(self.attrs) or 'none'}."
                raise TrtxError(
                    f"{op} has the attribute {name} = {given[name]!r}, which its converter does not know "
                    f"and which may change the result.{known}"
                )
            if name in self._numeric and isinstance(given[name], str):
                raise TrtxError(f"{op} has the text {given[name]!r} for {name}, which takes a number or a boolean.")
        attrs = {**self.attrs, **given}
        for name, value in attrs.items():
            if value is REQUIRED:
                raise TrtxError(f"{op} lacks the attribute {name!r}.")
        return attrs

    def arguments(self, op: Op, lookup: Callable[[str], T]) -> list[T | list[T] | None]:
        """The positional arguments of the op's reference, converter or rule, each tensor passed through `lookup`."""
        if stray := [name for name in op.regions if name not in self.regions]:
            raise TrtxError(f"{op} holds the region {stray[0]!r}, which its converter does not take.")
        if lacking := [name for name in self.regions if name not in op.regions]:
            raise TrtxError(f"{op} lacks the region {lacking[0]!r}.")
        given = {}
        for name, tensors in op.inputs.items():
            slot = self.slot(name)
            if slot is None:
                raise TrtxError(f"{op} has no input slot {name!r}. Its slots: {', '.join(self._by_name) or 'none'}.")
            if len(tensors) > 1 and not slot.many:
                raise TrtxError(f"{op} takes one tensor in slot {name}, not {len(tensors)}.")
            given[slot] = [lookup(tensor) for tensor in tensors] if slot.many else lookup(tensors[0])
        for slot in self.slots:
            if slot not in given and not slot.optional:
                raise TrtxError(f"{op} lacks the input slot {slot.name}.")
        return [given.get(slot) for slot in self.slots]
