"""Fills in the shapes that a model's folder declares, and says so."""

from collections.abc import Mapping, Sequence

from trtx import Graph
from trtx.ext import Device, Range, Registry
from trtx.tooling import complain, complete_shapes

Shapes = Mapping[str, Sequence[Range]]

_TO_NCHW, _TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


def with_declared(
    shapes: Shapes, loaded: Graph, image: str | None, precision: str, device: Device | None, registry: Registry
) -> Shapes:
    """The folder describes the graph as it was `loaded`, in which the input that takes an `image` is still NCHW."""

    def transposed(name: str, range_: Range, axes: Sequence[int]) -> Range:
        is_image = name == image and all(len(shape) == len(axes) for shape in range_)
        return Range(*(tuple(shape[axis] for axis in axes) for shape in range_)) if is_image else range_

    given = {name: [transposed(name, one, _TO_NCHW) for one in ranges] for name, ranges in shapes.items()}
    profiles, declared = complete_shapes(loaded, given, precision, device, registry, cache=True)
    if declared is None:
        return shapes
    complain("note", str(declared))
    for note in declared.notes:
        complain("warning", note)
    taken = {name: [transposed(name, profile[name], _TO_NHWC) for profile in profiles] for name in declared.ranges}
    return {**taken, **shapes}
