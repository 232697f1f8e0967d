"""The converter record and its decorator."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal, TypeVar

from trtx._errors import TrtxError
from trtx._ir.draw import Examples
from trtx._ir.graph import Op
from trtx._ir.schema import Schema
from trtx._ir.traits import Trait

T = TypeVar("T", bound=Trait)
Numerics = Literal["plain", "bounded", "heavy"]


@dataclass(frozen=True, eq=False)
class Converter:
    """All that trtx knows of one op type. See `converter` for the fields."""

    op: str
    convert: Callable[..., Any]
    reference: Callable[..., Any]
    outputs: tuple[str, ...]
    ignores: tuple[str, ...]
    slots: Mapping[str, str]
    infer: Callable[..., Any] | None
    overrides: str | None
    examples: Examples | None
    wide: tuple[str, ...]
    numerics: Numerics
    limits: str
    traits: tuple[Trait, ...] = ()

    def trait(self, kind: type[T]) -> T | None:
        return next((trait for trait in self.traits if isinstance(trait, kind)), None)

    @cached_property
    def schema(self) -> Schema:
        return Schema(self.reference, self.slots)

    def __call__(self, *args: Any, **attrs: Any) -> Any:
        """Add the op's layers, so that one converter can build on another. Missing attributes take their defaults."""
        return self.convert(*args, **accepted(self.convert, {**self.schema.attrs, **attrs}))

    def named(self, op: Op, result: object) -> dict[str, Any]:
        """Pair what the op's reference, converter or rule returned with the names of the op's output tensors."""
        slots = self.outputs or tuple(slot for slot in op.outputs if slot not in self.ignores)
        if not self.outputs and len(slots) != 1:
            raise TrtxError(f"{op} fills one output slot, but has {', '.join(slots) or 'none'}.")
        if len(slots) == 1:
            result = (result,)
        if not isinstance(result, tuple | list) or len(result) != len(slots):
            raise TrtxError(f"{op} must give one result for each of {', '.join(slots)}.")
        named: dict[str, Any] = {}
        for slot, values in zip(slots, result, strict=True):
            if slot in op.outputs and values is not None:
                listed = values if isinstance(values, tuple | list) else [values]
                if len(listed) != len(op.outputs[slot]):
                    raise TrtxError(f"{op} gives {len(listed)} tensors, but slot {slot} names {len(op.outputs[slot])}.")
                named.update(zip(op.outputs[slot], listed, strict=True))
        return named


def accepted(function: Callable[..., Any], attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that a function asks for."""
    names = _keywords(function)
    return {name: value for name, value in attrs.items() if names is None or name in names}


@lru_cache(maxsize=4096)
def _keywords(function: Callable[..., Any]) -> frozenset[str] | None:
    """None if it takes any."""
    parameters = inspect.signature(function).parameters
    return None if any(one.kind is one.VAR_KEYWORD for one in parameters.values()) else frozenset(parameters)


def converter(
    op: str,
    *,
    reference: Callable[..., Any],
    outputs: Sequence[str] = (),
    ignores: Sequence[str] = (),
    slots: Mapping[str, str] | None = None,
    infer: Callable[..., Any] | None = None,
    overrides: str | None = None,
    examples: Examples | None = None,
    wide: Sequence[str] = (),
    numerics: Numerics = "plain",
    limits: str = "",
    traits: Sequence[Trait] = (),
) -> Callable[[Callable[..., Any]], Converter]:
    """Make a function `(net, *inputs, **attributes)` the converter of an op type.

    Args:
        op: The op type.
        reference: The op in NumPy. Its signature is the schema: slots by position, attributes by keyword.
        outputs: The output slots in the order of the results. Without it, one result fills the op's one slot.
        ignores: Output slots that are never computed, such as `XShape`.
        slots: The slot names of parameters that are not the name in snake case.
        infer: A shape rule for when the op runs on the host: the reference's signature, on `TensorType`s.
        overrides: The package whose converter of this op is replaced.
        examples: Describes valid inputs to `trtx scan`.
        wide: Slots that need fp32, such as box coordinates. The plain ops before or after them get it too.
        numerics: "bounded" if the result fits fp16 whatever comes in, "heavy" if the op is too costly to be
            widened for a neighbour's sake. Both end a stretch of fp32.
        limits: The forms that the converter declines, for the list of ops.
        traits: What passes may assume of the op, from `trtx.ext` (provisional).
    """
    if wrong := [trait for trait in traits if not isinstance(trait, Trait)]:
        raise TrtxError(
            f"The converter of {op!r} lists {wrong[0]!r} among its traits. Give instances, as in Pointwise()."
        )

    def decorate(convert: Callable[..., Any]) -> Converter:
        return Converter(
            op, convert, reference, tuple(outputs), tuple(ignores), dict(slots or {}), infer, overrides, examples,
            tuple(wide), numerics, limits, tuple(traits),
        )  # fmt: skip

    return decorate
