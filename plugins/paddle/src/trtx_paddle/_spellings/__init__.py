"""Translates the ops of JSON files into classic ones.

A spelling such as `reduce_max(X, @dim[]) -> Out; keep_dim=keepdim` names the classic op; says for each operand, in
order, whether it fills a slot, a `@scalar` or `@list[]` attribute, or nothing (`_`); names the results' slots (`Out`
if it does not); and sets classic attributes from JSON ones or to literals. Other attributes keep their names.
A classic type that begins with `pd_op.` takes more than that: see `_expansions`.
"""

import ast
import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from trtx import Op, TrtxError
from trtx.ext import Registry
from trtx_paddle._program import Positions, Variable
from trtx_paddle._spellings import math, nn, tensor
from trtx_paddle._spellings.releases import older_spellings

HOOK = "trtx_paddle_spellings"
BUILT_IN = {**math.SPELLINGS, **nn.SPELLINGS, **tensor.SPELLINGS}
_LITERAL = r"True|False|-?\d+(?:\.\d+)?|'[^']*'"
_SETTING = rf"(\w+)=({_LITERAL}|\w+) *(?:,|$) *"
_FORM = re.compile(rf"([\w.]+)\(([\w@\[\], ]*)\) *(?:->([\w, ]+))?(?:; *((?:{_SETTING})+))?")


class Operand(NamedTuple):
    names: tuple[str, ...]
    is_vector: bool


@dataclass(frozen=True)
class _Spelling:
    type: str
    operands: Sequence[str]
    results: Sequence[str]
    renames: Mapping[str, str]
    literals: Mapping[str, object]


class Spellings:
    """The built-in spellings and those of other packages, which win."""

    def __init__(self, registry: Registry, version: int) -> None:
        self._converters = registry.converters
        self._texts = BUILT_IN | older_spellings(version)
        claims: dict[str, str] = {}
        for package, (kind, text) in registry.offers(HOOK, tuple):
            if kind in claims and self._texts[kind] != text:
                raise TrtxError(f"Both {claims[kind]} and {package} spell the JSON op {kind!r}. Uninstall one.")
            self._texts[kind], claims[kind] = text, package

    def translate(
        self, kind: str, operands: Sequence[Operand], results: Sequence[tuple[str, ...]], attrs: Mapping[str, Any]
    ) -> Op:
        spelling = self._find(kind)
        attrs = {**{spelling.renames.get(name, name): value for name, value in attrs.items()}, **spelling.literals}
        inputs = {}
        for role, operand in zip(_padded(spelling.operands, len(operands), "Operand"), operands, strict=False):
            if role.startswith("@"):
                if operand.names or operand.is_vector:
                    attrs[role.strip("@[]")] = Variable(operand.names, operand.is_vector, role.endswith("[]"))
            elif role != "_":
                inputs[role] = operand.names
        outputs = dict(zip(_padded(spelling.results, len(results), "Result"), results, strict=False))
        return Op(spelling.type, inputs, outputs, attrs)

    def knows(self, kind: str) -> bool:
        return any(name in self._texts or name in self._converters for name in (kind, kind.removesuffix("_")))

    def regions(self, kind: str) -> Sequence[str]:
        converter = self._converters.get(self._find(kind).type)
        return converter.schema.regions if converter else ()

    def _find(self, kind: str) -> _Spelling:
        plain = kind.removesuffix("_")
        if text := self._texts.get(kind) or self._texts.get(plain):
            return parse(text)
        if converter := self._converters.get(kind) or self._converters.get(plain):
            slots = [slot.name for slot in converter.schema.slots]
            return _Spelling(converter.op, slots, converter.outputs or ["Out"], {}, {})
        return _Spelling(plain, ["X"], ["Out"], {}, {})


def made_up_positions(operands: Sequence[bool], results: Sequence[bool]) -> Positions:
    """For an op that is not known, from whether each operand and each result is a vector."""
    inputs, outputs = _padded(["X"], len(operands), "Operand"), _padded(["Out"], len(results), "Result")
    return Positions(dict(zip(inputs, operands, strict=False)), dict(zip(outputs, results, strict=False)))


def _padded(slots: Sequence[str], count: int, word: str) -> list[str]:
    """What a spelling does not foresee gets a slot that no schema has, so that it is reported if it matters."""
    return [*slots, *(f"{word}{index}" for index in range(len(slots), count))]


@functools.cache
def parse(text: str) -> _Spelling:
    form = _FORM.fullmatch(text)
    if not form:
        raise TrtxError(f"The spelling {text!r} from {HOOK} should read like 'op(X, @axis) -> Out; keep_dim=keepdim'.")
    operands, results = (part.replace(",", " ").split() for part in (form[2], form[3] or "Out"))
    settings = re.findall(_SETTING, form[4] or "")
    literals = {name: ast.literal_eval(value) for name, value in settings if re.fullmatch(_LITERAL, value)}
    renames = {value: name for name, value in settings if name not in literals}
    return _Spelling(form[1], operands, results, renames, literals)
