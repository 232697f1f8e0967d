"""The op types that can be converted and run."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from trtx._errors import TrtxError, did_you_mean
from trtx._ir.converter import Converter, accepted
from trtx._ir.fusion import Fuser
from trtx._ir.graph import OWN_OPS, Op, all_ops
from trtx._ir.kernel import Kernel
from trtx._ir.reference import blaming
from trtx._ir.traits import Measures, Trait
from trtx._ir.types import TensorType

T = TypeVar("T", bound=Trait)


class Catalog:
    """Converters and kernels by op type, and fusers by name. An `overridden` type has two packages' converters."""

    converters: Mapping[str, Converter]
    kernels: Mapping[str, Kernel]
    fusers: Mapping[str, Fuser]
    overridden: frozenset[str]

    @property
    def failures(self) -> str:
        """Sentences on why something may be lacking, to end a message that it is not offered."""
        return ""

    def require(self, ops: Iterable[Op]) -> None:
        """Name at once every op type that no package offers."""
        types = (op.type for op in all_ops(ops))
        missing = Counter(op for op in types if op not in self.converters and op not in OWN_OPS)
        if missing:
            listed = ", ".join(f"{op!r}" + (f" ({count} times)" if count > 1 else "") for op, count in missing.items())
            hint = did_you_mean(next(iter(missing)), self.converters) if len(missing) == 1 else ""
            raise TrtxError(
                f"No installed package offers the op {listed}.{hint} "
                f"Install a package that does, or start one with `trtx new --from MODEL`.{self.failures}"
            )

    def trait(self, op: Op, kind: type[T]) -> T | None:
        return self.converters[op.type].trait(kind) if op.type in self.converters else None

    def elements_read(self, op: Op) -> tuple[str, ...]:
        """The op's inputs, without those that it only measures."""
        measures = self.trait(op, Measures)
        return op.reads if measures is None else tuple(n for slot in measures.but for n in op.inputs.get(slot, ()))

    def kernel_types(self, op: Op, lookup: Callable[[str], TensorType]) -> dict[str, TensorType]:
        """The outputs of the op's kernel by name."""
        converter, types = self.converters[op.type], self.ask(op, self.kernels[op.type].infer, lookup)
        if types is None and converter.infer:
            types = self.ask(op, converter.infer, lookup)
        with blaming(op):
            return converter.named(op, types)

    def ask(self, op: Op, rule: Callable[..., Any], lookup: Callable[[str], object]) -> Any:
        """Call a function that takes the op's slots, each passed through `lookup`, and some of its attributes."""
        schema = self.converters[op.type].schema
        with blaming(op):
            return rule(*schema.arguments(op, lookup), **accepted(rule, schema.attributes(op)))
