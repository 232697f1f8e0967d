"""Measures the peak of host memory for models with large weights, each step in a new process. It needs no GPU.

python benchmarks/host_memory.py [--megabytes 410] [--graphs products] [--precisions fp16] [--devices simulator]
"""

import argparse
import itertools
import math
import multiprocessing
import re
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

import trtx
from trtx import Array, Graph, Op, TensorType
from trtx.ext import DeviceKind, Registry, open_device


def weight(*shape: int, seed: int = 0) -> Array:
    values = np.random.default_rng(seed).random(shape, np.float32)
    values -= 0.5
    values /= math.sqrt(max(shape))
    return values


def products(elements: int, count: int) -> Graph:
    width = math.isqrt(elements // count) // 8 * 8
    ops, weights = [], {"bias": weight(width)}
    for n in range(count):
        weights[f"w{n}"] = weight(width, width, seed=n)
        ops.append(Op("matmul_v2", {"X": f"t{n}", "Y": f"w{n}"}, {"Out": f"p{n}"}))
        ops.append(Op("elementwise_add", {"X": f"p{n}", "Y": "bias"}, {"Out": f"s{n}"}))
        ops.append(Op("relu", {"X": f"s{n}"}, {"Out": f"t{n + 1}"}))
    return Graph({"t0": TensorType(np.float32, (1, width))}, ops, [f"t{count}"], weights)


def embedding(elements: int) -> Graph:
    ops = [Op("lookup_table_v2", {"Ids": "t0", "W": "w"}, {"Out": "y"})]
    return Graph({"t0": TensorType(np.int64, (1, 16))}, ops, ["y"], {"w": weight(elements // 1024, 1024)})


def convolutions(elements: int, count: int = 10) -> Graph:
    width, ops = math.isqrt(elements // count // 9) // 8 * 8, []
    weights: dict[str, Array] = {}
    for n in range(count):
        statistics = {slot: f"{slot}{n}" for slot in ("Scale", "Bias", "Mean", "Variance")}
        weights |= {name: weight(width) + 1 for name in statistics.values()}
        weights[f"w{n}"] = weight(width, width, 3, 3, seed=n)
        ops.append(Op("conv2d", {"Input": f"t{n}", "Filter": f"w{n}"}, {"Output": f"c{n}"}, {"paddings": [1, 1]}))
        ops.append(Op("batch_norm", {"X": f"c{n}", **statistics}, {"Y": f"t{n + 1}"}, {"is_test": True}))
    return Graph({"t0": TensorType(np.float32, (1, width, 7, 7))}, ops, [f"t{count}"], weights)


GRAPHS: dict[str, Callable[[int], Graph]] = {
    "products": lambda elements: products(elements, 10),
    "product": lambda elements: products(elements, 1),  # one weight is the whole model
    "embedding": embedding,
    "convolutions": convolutions,  # rewrites fold each batch norm into a new copy of the weights
}


class Pretended:
    """Stands for a GPU: it gets plans and no networks, and only keeps them."""

    @trtx.hookimpl
    def trtx_devices(self) -> list[DeviceKind]:
        simulator = open_device("simulator")
        device: Any = SimpleNamespace(
            name="pretended",
            description=simulator.description,  # so that it takes the simulator's plans
            simulated=False,
            activate=simulator.activate,
            adopt=simulator.adopt,
            load=lambda program, *_: SimpleNamespace(program=program, run=lambda *_, **__: {}, flush=tuple),
        )
        return [DeviceKind("pretended", lambda index: device)]


def peak(step: str, folder: Path, graph: str, elements: int, precision: str, device: str) -> int:
    """The most bytes that the process held, Python and TensorRT included."""
    options: dict[str, Any] = {"cache": folder / "cache", "device": device}
    options["registry"] = Registry({"pretended": Pretended()})
    if step == "load":
        trtx.load(folder / "model.trtx")
    elif step == "open and run":
        model = trtx.open(folder / "model.trtx", **options)
        model.run({name: np.ones(type_.shape, type_.dtype) for name, type_ in model.graph.inputs.items()})
    elif step == "cache hit":
        trtx.compile(folder / "model.trtx", precision=precision, **options)
    else:
        trtx.compile(GRAPHS[graph](elements), precision=precision, **options).save(folder / "model.trtx")
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text("utf-8"))[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=410)
    parser.add_argument("--graphs", nargs="+", choices=GRAPHS, default=list(GRAPHS))
    parser.add_argument("--precisions", nargs="+", default=["fp32", "fp16"])
    parser.add_argument("--devices", nargs="+", choices=["simulator", "pretended"], default=["simulator", "pretended"])
    options = parser.parse_args()
    size = options.megabytes * 10**6
    for graph, precision in itertools.product(options.graphs, options.precisions):
        steps = [("compile and save", "simulator"), ("load", "simulator")]
        steps += itertools.product(["cache hit", "open and run"], options.devices)
        with tempfile.TemporaryDirectory() as folder:
            for step, device in steps:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    most = process.submit(peak, step, Path(folder), graph, size // 4, precision, device).result()
                print(f"{graph:13}{precision:5}{step:17}{device:10}{most / 1e6:6.0f} MB {most / size:4.1f}", flush=True)


if __name__ == "__main__":
    main()
