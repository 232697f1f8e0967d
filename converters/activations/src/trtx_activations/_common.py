"""What the activations share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from trtx import Array, Draw, Tensor, trt
from trtx.ext import from_trt, is_float


def any_input(**attrs: tuple[float, float]) -> Callable[[Draw], dict[str, object]]:
    """Examples with any float input, and attributes within these bounds."""
    return lambda draw: {"x": draw.tensor(draw.shape()), **{name: draw.real(*span) for name, span in attrs.items()}}


def exact(x: Array) -> Array:
    return x.astype(np.float64)


def follows_float_input(x: Tensor) -> bool:
    """Whether it is computed from the values of a float input of the network. If so, it can never become a size."""
    raw = x.raw
    return raw in x.net.once(_Followers, lambda: _Followers(x.net.raw)).so_far()


class _Followers:
    """The tensors of a growing network that follow from its float inputs. Each layer is looked at once."""

    def __init__(self, network: Any) -> None:
        self._network, self._seen = network, 0
        self._found = {
            one for one in map(network.get_input, range(network.num_inputs)) if is_float(from_trt(one.dtype))
        }

    def so_far(self) -> set[Any]:
        for layer in map(self._network.get_layer, range(self._seen, self._network.num_layers)):
            sources = map(layer.get_input, range(layer.num_inputs))
            if layer.type != trt.LayerType.SHAPE and not self._found.isdisjoint(sources):
                self._found.update(map(layer.get_output, range(layer.num_outputs)))
        self._seen = self._network.num_layers
        return self._found


def in_fp32(x: Tensor, formula: Callable[[Tensor], Tensor]) -> Tensor:
    """A formula whose steps would overflow or lose digits in a narrow type, though its result does not."""
    return formula(x.to(np.float32)).to(x.dtype)
