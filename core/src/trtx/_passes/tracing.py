"""Follows symbolic sizes through the layers that a converter has added."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from trtx._ir.sizes import Dim
from trtx._passes.layer_elements import MOST_ELEMENTS, elements_of
from trtx._passes.layer_shapes import RULES, Known, Unproven, kind_of


def trace(network: Any, given: Mapping[Any, Known], wanted: Sequence[Any], unknown: Callable[[], Dim]) -> list[Known]:
    """What holds of the `wanted` tensors, given the network's inputs. `unknown` makes a size that no rule proves."""
    known = dict(given)
    layers = [network.get_layer(index) for index in range(network.num_layers)]
    writers = {layer.get_output(index): layer for layer in layers for index in range(layer.num_outputs)}
    stack = list(wanted)
    while stack:
        if (tensor := stack[-1]) in known:
            stack.pop()
            continue
        layer = writers[tensor]
        kind = kind_of(layer)
        # A loop's state keeps the shape that it starts with, and its second input closes a cycle.
        inputs = [layer.get_input(index) for index in range(1 if kind == "RECURRENCE" else layer.num_inputs)]
        if missing := [one for one in inputs if one is not None and one not in known]:
            stack += missing
        else:
            known[tensor] = _result(kind, layer, [known.get(one) for one in inputs], tuple(tensor.shape), unknown)
    return [known[tensor] for tensor in wanted]


def _result(
    kind: str, layer: Any, inputs: Sequence[Known | None], inferred: tuple[int, ...], unknown: Callable[[], Dim]
) -> Known:
    """`inferred` is TensorRT's own shape, with -1 wherever it is not sure."""
    shape: tuple[Any, ...] = inferred
    if -1 in inferred:
        ruled: Iterator[Dim] = (unknown() for _ in inferred)
        with suppress(Unproven):
            ruled = iter(RULES[kind](layer, *inputs)) if kind in RULES else ruled
        shape = tuple(size if fixed < 0 else fixed for fixed, size in zip(inferred, ruled, strict=True))
    if all(isinstance(size, int) for size in shape) and 0 < math.prod(shape) <= MOST_ELEMENTS:
        with suppress(Unproven):
            return Known(shape, elements_of(kind, layer, inputs, shape))
    return Known(shape)
