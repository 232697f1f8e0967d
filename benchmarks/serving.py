"""Measures `trtx serve` under load, beside the peer's engine behind the same server, and writes serving.json.

Run it through loopback.py, after prepare.py.
"""

import argparse
import json
import multiprocessing
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from multiprocessing.synchronize import Event
from pathlib import Path

import numpy as np
from clients import PROCESSES, Client, load, request_of
from isolation import Figures, isolated
from loopback import is_isolated
from results import Results
from seeded import sample_inputs
from served_peer import PeerOffer
from timers import checked_error
from workloads import RECIPES, SERVED, Workload, built, ours, read_arrays, write_arrays

import trtx
from trtx import Array
from trtx.ext import Settings, open_device, tensorrt_version
from trtx.tooling import show_shape
from trtx_serve._cluster import Site, deployed
from trtx_serve._offers import Offer, read_offers
from trtx_serve._service import Limits

CLIENTS = (1, 8, 64)
SIDES = ("trtx", "peer")
PORT = 8000
MAX_BATCH = 16
_SAMPLES = 4
_WARMING_SECONDS = 2
_CONTEXT = multiprocessing.get_context("spawn")


def _file(work: Path, workload: Workload, what: str) -> Path:
    name = f"{workload.model}-served{what}"
    return ours(work, name) if what == ".trtx" else built(work, name)


def _samples(workload: Workload, graph: trtx.Graph) -> dict[str, Array]:
    return sample_inputs(graph, (_SAMPLES, *workload.shape[1:]), seed=1)


def write_reference(workload: Workload, work: Path) -> Figures:
    """Clients ask for the smallest output, which is ERNIE's pooled one."""
    inputs = _samples(workload, graph := trtx.load(workload.folder(work)))
    name, smallest = min(trtx.reference(graph, inputs).items(), key=lambda output: output[1].size)
    write_arrays(_file(work, workload, ".inputs.npz"), inputs)
    write_arrays(_file(work, workload, ".reference.npz"), {name: smallest})
    return {}


def build_ours(workload: Workload, work: Path) -> Figures:
    """For the batches that `trtx serve` takes by default. Warming it up fills the cache of kernels."""
    sizes = ":".join(show_shape((batch, *workload.shape[1:])) for batch in (1, 8, MAX_BATCH))
    flags = [f"{name}={sizes}" for name in trtx.load(workload.folder(work)).inputs]
    (offer,) = read_offers([workload.folder(work)], flags, MAX_BATCH, {"precision": "fp16"})
    with offer.warmed("cuda", lambda line: None)[0] as model:
        offer.finish_warming(model)
        model.save(_file(work, workload, ".trtx"))
    return {}


def build_theirs(workload: Workload, work: Path) -> Figures:
    from peer import Peer, build_plan, use_gpu

    use_gpu()
    Peer(build_plan(RECIPES[0].onnx(work, workload.name))).save(_file(work, workload, "_peer"))
    return {}


def build(workloads: Sequence[Workload], work: Path) -> None:
    """All that is not there yet, at once."""
    steps = {".reference.npz": write_reference, ".trtx": build_ours, "_peer.kernels": build_theirs}
    lacking = [(step, one) for one in workloads for what, step in steps.items() if not _file(work, one, what).exists()]
    with ThreadPoolExecutor(len(lacking) or 1) as pool:
        for figures in pool.map(lambda job: isolated(*job, work), lacking):
            if "failed" in figures:
                raise SystemExit(figures["failed"])


def offers_of(workload: Workload, work: Path) -> list[Offer]:
    (offer,) = read_offers([_file(work, workload, ".trtx")], (), MAX_BATCH, {})
    if offer.batching.refusal:
        raise SystemExit(f"{workload.model} is {offer.batching}")
    graph = offer.graph.with_outputs(())
    settings = Settings.of(graph, shapes=dict.fromkeys(graph.inputs, workload.shape))
    batching = replace(offer.batching, profiles=settings.profiles, refusal="it is the peer")
    own = {"graph": graph, "settings": settings, "batching": batching, "built": None}
    peer = PeerOffer(**{**vars(offer), **own, "name": f"{workload.model}-peer"}, stem=_file(work, workload, "_peer"))
    return [replace(offer, name=f"{workload.model}-trtx"), peer]


def run_server(workloads: Sequence[Workload], work: Path, site: Site, ready: Event, done: Event) -> None:
    offers = [offer for workload in workloads for offer in offers_of(workload, work)]
    with deployed(offers, site, Limits(64 << 20, 256)):
        ready.set()
        done.wait()


@contextmanager
def server(workloads: Sequence[Workload], work: Path, site: Site) -> Iterator[None]:
    """One for both sides and all models."""
    ready, done = _CONTEXT.Event(), _CONTEXT.Event()
    process = _CONTEXT.Process(target=run_server, args=(workloads, work, site, ready, done))
    process.start()
    try:
        while not ready.wait(0.1):
            if not process.is_alive():
                raise SystemExit("The server did not start.")
        yield
    finally:
        done.set()
        process.join()


def measure(
    workload: Workload, work: Path, pool: Executor, counts: Sequence[int], seconds: float
) -> tuple[Figures, Figures]:
    """The figures by the number of clients and the side, and each side's error in its clients' last answers."""
    inputs = read_arrays(_file(work, workload, ".inputs.npz"))
    ((output, right),) = read_arrays(_file(work, workload, ".reference.npz")).items()
    samples = [{name: array[at : at + 1] for name, array in inputs.items()} for at in range(_SAMPLES)]
    requests = {side: [request_of(f"{workload.model}-{side}", one, output) for one in samples] for side in SIDES}
    errors = dict.fromkeys(SIDES, 0.0)

    def check(side: str, number: int, answer: bytes) -> None:
        wanted = right[number % _SAMPLES]
        error = checked_error(side, [np.frombuffer(answer[-wanted.nbytes :], wanted.dtype)], [wanted])
        errors[side] = max(errors[side], round(error, 5))

    def run(side: str, count: int, seconds: float) -> Figures:
        clients = [Client(PORT, requests[side][at % _SAMPLES]) for at in range(count)]
        return load(pool, clients, seconds, partial(check, side))

    for side in SIDES:  # so that every replica has made its lanes
        run(side, CLIENTS[-1], _WARMING_SECONDS)
    return {str(count): {side: run(side, count, seconds) for side in SIDES} for count in counts}, errors


def record(results: Results, workload: Workload, site: Site, figures: Figures, errors: Figures) -> None:
    way, row = "proxy" if site.proxy else f"direct {site.replicas}", results.row(workload.model)
    worst = {side: max(errors[side], row.get("errors", errors)[side]) for side in SIDES}
    results.add(workload.model, {"ways": {**row.get("ways", {}), way: figures}, "errors": worst})
    print(workload.model, way, json.dumps(figures), flush=True)


def describe() -> Figures:
    machine = {"device": open_device("cuda").description, "tensorrt": tensorrt_version(), "cores": os.cpu_count()}
    return {**machine, "ray": version("ray")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="measure only the models with one of these texts in their name")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"))
    parser.add_argument(
        "--replicas", type=int, nargs="+", default=[1, 4, 6, 10], help="start a server with each of these"
    )
    parser.add_argument("--seconds", type=float, default=2, help="how long each figure is measured")
    parser.add_argument("--build", action="store_true", help="only build. A later run takes what is built")
    parser.add_argument("--output", type=Path, default=Path(__file__).with_name("serving.json"))
    arguments = parser.parse_args()
    if not (arguments.build or is_isolated()):
        parser.error("start it through loopback.py")
    work, started = arguments.work.absolute(), time.monotonic()
    workloads = [one for one in SERVED if any(text in one.model for text in arguments.only or [""])]
    caches = {"TRTX_CACHE_DIR": str(ours(work, "cache")), "CUDA_CACHE_PATH": str(ours(work, "driver"))}
    os.environ.update(caches, TRTX_DEVICE="cuda", NVIDIA_TF32_OVERRIDE="0", OPENBLAS_NUM_THREADS="2")
    build(workloads, work)
    print(f"Built after {time.monotonic() - started:.0f} s", flush=True)
    if arguments.build:
        return
    with ProcessPoolExecutor(PROCESSES, _CONTEXT) as pool:
        machine = pool.submit(isolated, describe)
        list(pool.map(time.sleep, [0.1] * PROCESSES))  # so that they have all started
        results = Results(arguments.output, {**machine.result(), "seconds": arguments.seconds}, kept=())
        sites = [Site("127.0.0.1", PORT, None, "cuda", count) for count in arguments.replicas]
        for site in (*sites, replace(sites[0], proxy=True)):
            with server(workloads, work, site):
                counts = CLIENTS if site == sites[0] else CLIENTS[-1:]
                for workload in workloads:
                    record(results, workload, site, *measure(workload, work, pool, counts, arguments.seconds))


if __name__ == "__main__":
    main()
