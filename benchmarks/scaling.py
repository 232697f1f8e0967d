"""Times the planning of large graphs, which should grow in step with their size. It needs no GPU.

python benchmarks/scaling.py [--ops 2000 20000] [--graphs chain fallbacks]
"""

import argparse
import itertools
import time
from collections.abc import Callable

import numpy as np

from trtx import Graph, Op, TensorType
from trtx.ext import Settings, plan

INPUTS = {"t0": TensorType(np.float32, (-1, 8))}


def chain(count: int, *types: str) -> Graph:
    steps = zip(range(count), itertools.cycle(types))
    return Graph(INPUTS, [Op(type_, {"X": f"t{n}"}, {"Out": f"t{n + 1}"}) for n, type_ in steps], [f"t{count}"])


def fan(count: int) -> Graph:
    ops = [Op("relu", {"X": "t0"}, {"Out": f"t{n + 1}"}) for n in range(count)]
    return Graph(INPUTS, ops, [op.writes[0] for op in ops])


def wide(count: int, type_: str) -> Graph:
    ops = [Op("assign", {"X": "t0"}, {"Out": f"t{n + 1}"}) for n in range(count)]
    return Graph(INPUTS, [*ops, Op(type_, {"X": [op.writes[0] for op in ops]}, {"Out": "y"})], ["y"])


GRAPHS: dict[str, Callable[[int], Graph]] = {
    "chain": lambda count: chain(count, "relu", "tanh"),  # one engine
    "fallbacks": lambda count: chain(count, "relu", "sigmoid"),  # an engine for every other op
    "rewritten": lambda count: chain(count, "assign"),  # rewrites remove all but one op
    "fan": fan,  # every op reads the input, and gives an output
    "concat": lambda count: wide(count, "concat"),  # one op reads all the others, which rewrites remove one by one
    "sum": lambda count: wide(count, "sum"),
}


def settings(graph: Graph) -> Settings:
    return Settings.of(graph, shapes={"t0": ((1, 8), (2, 8), (4, 8))}, disable_ops=["sigmoid"])


def seconds(name: str, count: int) -> float:
    start = time.process_time()
    graph = GRAPHS[name](count)
    plan(graph, settings(graph))
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", type=int, nargs=2, default=[2_000, 20_000])
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    options = parser.parse_args()
    seconds("chain", 2)  # imports TensorRT and the plugins
    for name in options.graphs:
        small, large = (seconds(name, count) for count in options.ops)
        print(f"{name:10} {small:7.2f} s {large:7.2f} s of CPU: {large / small:.1f} times", flush=True)


if __name__ == "__main__":
    main()
