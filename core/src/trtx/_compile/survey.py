"""Learns each tensor's type and range of shapes, and which ops can become layers or kernels.

Every op is tried alone, in a throwaway network, at the minimal, optimal and maximal shapes of each profile. TensorRT
infers the outputs' shapes there, so a plain converter needs no rule, and arithmetic on sizes folds into values.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from trtx._errors import TrtxError, Unsupported
from trtx._ir.converter import Converter, accepted
from trtx._ir.graph import Graph, Op
from trtx._ir.reference import OpError, blaming, evaluate, missing_output
from trtx._ir.types import FLOAT32, FLOAT64, Array, Shape, TensorType, UpTo, is_float, show_shape
from trtx._limits import PastLimit, check_tensor
from trtx._net.apply import apply
from trtx._net.net import Net
from trtx._net.network import Network
from trtx._net.tensorrt import to_trt
from trtx._plugins.registry import Registry
from trtx._program.settings import Range, Settings

Types = Mapping[str, TensorType]
_SIZES = 64  # the most elements of a tensor that TensorRT computes sizes from
_AXES = 8  # and the most axes of any


class SizedByData(Unsupported):
    def __init__(self, reason: str = "the values of a tensor decide its sizes, and no range is known for them") -> None:
        super().__init__(reason)


@dataclass(frozen=True)
class Verdict:
    """Why an op cannot be layers, and why not a kernel. An empty text means that it can."""

    no_layers: str = ""
    no_kernel: str = ""


class Survey:
    def __init__(self, graph: Graph, settings: Settings, registry: Registry) -> None:
        self.registry = registry
        self.settings = settings
        self.constants: dict[str, Array] = {}
        self.from_sizes: set[str] = set()
        """Tensors that layers can compute from other tensors' shapes alone."""
        self.verdicts: dict[Op, Verdict] = {}
        self._inferred: dict[str, TensorType] = {}
        """What holds at every shape, for the tensors that come from dynamic ones."""
        self._points: list[dict[str, TensorType]] = [
            {name: TensorType(graph.inputs[name].dtype, range_[corner]) for name, range_ in profile.items()}
            for profile in settings.profiles
            for corner in range(3)
        ]
        for point in self._points:
            for name, type_ in point.items():
                _check_size(name, type_)
        for name, value in graph.weights.items():
            self.add_constant(name, value)

    def knows(self, name: str) -> bool:
        return name in self._points[0]

    def type(self, name: str) -> TensorType:
        """With -1 for each size that differs between the points, and the value of a constant."""
        types = [point[name] for point in self._points]
        sizes = zip(*(type_.shape for type_ in types), strict=True)
        return TensorType(types[0].dtype, [s[0] if len(set(s)) == 1 else -1 for s in sizes], self.constants.get(name))

    def proven(self, name: str) -> TensorType:
        """As `type`, with -1 also for a size that agrees at the points but may differ between them."""
        type_ = self.type(name)
        if name not in self._inferred:
            return type_
        sizes = zip(type_.shape, self._inferred[name].shape, strict=True)
        return TensorType(type_.dtype, [-1 if inferred < 0 else size for size, inferred in sizes], type_.value)

    def optimal(self, name: str) -> TensorType:
        type_ = self._points[1][name]
        return TensorType(type_.dtype, type_.shape, self.constants.get(name))

    def min_shape(self, name: str) -> Shape:
        """Over all profiles."""
        return tuple(map(min, *(point[name].shape for point in self._points)))

    def range(self, name: str, profile: int) -> Range:
        low, best, high = (point[name].shape for point in self._points[3 * profile : 3 * profile + 3])
        return Range(tuple(map(min, low, best, high)), best, tuple(map(max, low, best, high)))

    def add_constant(self, name: str, value: Array) -> None:
        self.constants[name] = value
        for point in self._points:
            point[name] = TensorType.of(value)

    def add(self, op: Op) -> Verdict:
        """Record the outputs of an op whose inputs were recorded before, unless no rule or run can tell them."""
        converter = self.registry.converters[op.type]
        converter.schema.attributes(op)
        converter.schema.arguments(op, str)
        if unknown := [name for name in op.reads if not self.knows(name)]:
            reason = f"the size of its input {unknown[0]!r} depends on data and has no bound"
            self.verdicts[op] = Verdict(reason, reason)
            return self.verdicts[op]
        no_layers, no_kernel, by_data = "", "", False
        outputs: Sequence[Types] | None = None
        try:
            outputs = self._at_points(op, lambda point: self._by_layers(converter, op, point))
            self._try_dynamic(converter, op)
        except Unsupported as declined:
            no_layers, by_data = str(declined) or "its converter declines", isinstance(declined, SizedByData)
        if kernel := self.registry.kernels.get(op.type):
            try:
                ruled = self._at_points(op, lambda point: self._by_rule(converter, kernel.infer, op, point))
                outputs = outputs if outputs and not no_layers else ruled
            except Unsupported as declined:
                no_kernel = str(declined) or "its kernel declines"
        else:
            no_kernel = "it has no kernel"
        outputs = outputs or self._on_host(converter, op, by_data=by_data)
        for index, found in enumerate(outputs or ()):
            for name, type_ in found.items():
                _check_size(name, type_)
                sizes = [0 if isinstance(size, UpTo) and index % 3 == 0 else int(size) for size in type_.shape]
                self._points[index][name] = TensorType(type_.dtype, sizes, type_.value)
        if outputs and not no_layers and all(self._recomputable(name) for name in op.reads if self._valued(name)):
            self.from_sizes.update(name for name in outputs[0] if self._valued(name))
        if outputs:
            self._infer(converter, op, outputs[0])
        self.verdicts[op] = Verdict(no_layers, no_kernel)
        return self.verdicts[op]

    def fold(self, op: Op) -> None:
        """Record the outputs of an op that reads only constants."""
        for name, value in self._evaluate(self.registry.converters[op.type], op, self._points[0]).items():
            self.add_constant(name, value)

    def check_computed(self, op: Op, needed: set[str]) -> None:
        """An op may leave out a slot, but not one that is needed."""
        if any(map(self.knows, op.writes)):
            for name in op.writes:
                if name in needed and not self.knows(name):
                    raise missing_output(name, op)

    def _infer(self, converter: Converter, op: Op, outputs: Types) -> None:
        """Ask TensorRT for the outputs' sizes, telling it only what is proven of the inputs."""
        if all(map(self._steady, op.reads)):
            return
        inputs = {name: self._points[0][name] if self._steady(name) else self.proven(name) for name in op.reads}
        found: Types = {}
        with suppress(TrtxError, Unsupported):
            found = self._convert_alone(converter, op, inputs)
        for name, type_ in outputs.items():
            known = name in found and found[name].ndim == type_.ndim
            self._inferred[name] = found[name] if known else TensorType(type_.dtype, [-1] * type_.ndim)

    def _steady(self, name: str) -> bool:
        """Whether its shape, and its value if sizes decide that, are the same at every shape of the inputs."""
        varies = name in self._inferred and self._valued(name) and self._inferred[name].value is None
        return not varies and -1 not in self.proven(name).shape

    def _valued(self, name: str) -> bool:
        return all(point[name].value is not None for point in self._points)

    def _recomputable(self, name: str) -> bool:
        return name in self.constants or name in self.from_sizes

    def _at_points(self, op: Op, find: Callable[[Types], Types]) -> list[Types]:
        found: dict[object, Types] = {}
        outputs = []
        for point in self._points:
            types = [point[name] for name in op.reads]
            key = tuple((type_.shape, id(type_.value)) for type_ in types)
            if key not in found:
                try:
                    found[key] = find(point)
                except OpError as error:
                    if any(0 in type_.shape and type_.value is None for type_ in types):
                        raise Unsupported("one of its inputs can be empty") from error
                    shapes = ", ".join(show_shape(type_.shape) for type_ in types[:10])
                    more = f" and {len(types) - 10} more" if len(types) > 10 else ""
                    raise OpError(f"{error} (its inputs: {shapes or 'none'}{more})") from error
            outputs.append(found[key])
        if any(other[name].ndim != type_.ndim for other in outputs for name, type_ in outputs[0].items()):
            raise SizedByData("the rank of its result changes within the range of shapes")
        return outputs

    def _by_layers(self, converter: Converter, op: Op, point: Types) -> Types:
        if all(point[name].value is not None for name in op.reads):
            return {name: TensorType.of(value) for name, value in self._evaluate(converter, op, point).items()}
        outputs = self._convert_alone(converter, op, {name: point[name] for name in op.reads})
        if any(-1 in type_.shape for type_ in outputs.values()):
            raise SizedByData
        return outputs

    def _evaluate(self, converter: Converter, op: Op, point: Types) -> dict[str, Array]:
        """A few bytes of attributes can ask for any amount of memory, so the layers are asked for the sizes first."""
        try:
            for name, type_ in self._convert_alone(converter, op, {name: point[name] for name in op.reads}).items():
                _check_size(name, type_)
        except PastLimit:
            raise
        except TrtxError:
            pass  # the reference takes forms that the converter does not, and explains those that are invalid
        return evaluate(converter, op, lambda name: np.asarray(point[name].value))

    def _try_dynamic(self, converter: Converter, op: Op) -> None:
        types = {name: self.type(name) for name in op.reads}
        folded = all(self._valued(name) for name in op.reads)
        if folded or any(-1 in type_.shape or (type_.value is None and self._valued(n)) for n, type_ in types.items()):
            self._convert_alone(converter, op, types)

    def _convert_alone(self, converter: Converter, op: Op, types: Types) -> Types:
        net = Net(Network())
        net.precision = self.settings.precision
        tensors = {}
        inputs: dict[str, Any] = {}
        for name, type_ in types.items():
            if type_.ndim > _AXES:
                raise Unsupported(f"TensorRT has no tensors of more than {_AXES} axes")
            if type_.value is not None:
                tensors[name] = net.constant(type_.value, FLOAT32 if type_.dtype == FLOAT64 else type_.dtype)
                continue
            # TensorRT fails if a float input reaches a size, but not if a float that was cast from an integer does.
            small = is_float(type_.dtype) and type_.ndim <= 1 and all(0 <= size <= _SIZES for size in type_.shape)
            declared = to_trt(np.int32 if small and type_.dtype != FLOAT64 else type_.dtype)
            inputs[name] = net.raw.add_input(f"input{len(inputs)}", declared, type_.shape)
            tensors[name] = net.tensor(inputs[name]).to(type_.dtype)
        try:
            results = apply(net, converter, op, tensors.__getitem__)
        except OpError as error:
            if any(type_.dtype.kind in "iu" and type_.dtype.itemsize == 1 for type_ in types.values()):
                raise Unsupported("TensorRT can do little with 8-bit tensors but cast them") from error
            raise
        if any(name not in self.from_sizes and raw.is_shape_tensor for name, raw in inputs.items()):
            raise SizedByData
        return {
            name: TensorType(t.dtype, t.shape, None if t.value is None else t.value.astype(t.dtype))
            for name, t in results.items()
        }

    def _by_rule(self, converter: Converter, rule: Callable[..., Any], op: Op, point: Types) -> Types:
        def lookup(name: str) -> TensorType:
            return TensorType(point[name].dtype, point[name].shape, self.constants.get(name))

        attrs = accepted(rule, converter.schema.attributes(op))
        with blaming(op):
            return converter.named(op, rule(*converter.schema.arguments(op, lookup), **attrs))

    def _on_host(self, converter: Converter, op: Op, *, by_data: bool) -> Sequence[Types] | None:
        def by_reference(point: Types) -> Types:
            samples = {name: point[name].value for name in op.reads}
            known = all(value is not None for value in samples.values())
            stand_ins = {name: _stand_in(point[name]) if value is None else value for name, value in samples.items()}
            values = evaluate(converter, op, stand_ins.__getitem__)
            return {name: TensorType(v.dtype, v.shape, v if known else None) for name, v in values.items()}

        rule = converter.infer
        try:
            if rule:
                return self._at_points(op, lambda point: self._by_rule(converter, rule, op, point))
            return None if by_data else self._at_points(op, by_reference)
        except TrtxError:
            return None  # made-up values may be invalid where real ones are not: the run will tell


def _stand_in(type_: TensorType) -> Array:
    return np.zeros(type_.shape, type_.dtype) if type_.dtype.kind in "iu" else np.ones(type_.shape, type_.dtype)


def _check_size(name: str, type_: TensorType) -> None:
    check_tensor(type_.shape, type_.dtype.itemsize, f"Tensor {name!r}, {type_},")
