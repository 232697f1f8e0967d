"""Reads `--shape`, for the commands that build a model."""

from collections import defaultdict
from collections.abc import Sequence

from trtx._errors import TrtxError
from trtx._ir.graph import Graph
from trtx._program.settings import Range
from trtx._records.case import parse_shape


def read_shape_flags(flags: Sequence[str], graph: Graph) -> dict[str, list[Range]]:
    ranges = defaultdict(list)
    for flag in flags:
        name, _, sizes = flag.rpartition("=")
        name = name.strip() or (next(iter(graph.inputs)) if len(graph.inputs) == 1 else "")
        if name not in graph.inputs:
            raise TrtxError(
                f"--shape {flag}: the model has no input {name!r}. Give --shape NAME=SIZES once for each of its "
                f"dynamic inputs. Its inputs: {', '.join(graph.inputs) or 'none'}."
            )
        shapes = [parse_shape(text) for text in sizes.split(":")]
        if len(shapes) not in (1, 3) or any(-1 in shape for shape in shapes):
            raise TrtxError(f"--shape {flag}: give one shape, or three as MIN:OPT:MAX, with no -1 in them.")
        ranges[name].append(Range(*shapes * (3 // len(shapes))))
    return dict(ranges)
