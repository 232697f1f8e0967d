"""Measures trtx and the peer on this GPU, from what prepare.py wrote, and writes JSON."""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import extras
import models
import varying
from isolation import isolated
from workloads import WORKLOADS

from trtx.ext import open_device, tensorrt_version

Build = tuple[Any, ...]
EXTRAS: dict[Callable[[Path], dict[str, Any]], list[Build]] = {
    extras.kernels_against_copy: [],
    extras.uint8_images: [(extras.cache, extras.uint8_model)],
    varying.varying_sizes: [(extras.cache, varying.varying_model), (varying.build_varying_peer,)],
}
"""Each with what is built for it beforehand, while nothing is timed."""


def describe() -> dict[str, Any]:
    return {"device": open_device("cuda").description, "tensorrt": tensorrt_version(), "cores": os.cpu_count()}


def measure(work: Path, jobs: int, only: Sequence[str], output: Path) -> dict[str, Any]:
    def wanted(name: str) -> bool:
        return not only or any(text in name for text in only)

    start = time.monotonic()
    rows: dict[str, dict[str, Any]] = {
        one.name: {"shape": one.shape, "nms": one.nms} for one in WORKLOADS if wanted(one.name)
    }
    results = {**isolated(describe), "jobs": jobs, "models": rows}
    chosen = [extra for extra in EXTRAS if wanted(extra.__name__)]

    def phase(function: Callable[..., dict[str, Any]], at_once: int, beside: Iterable[Build] = ()) -> None:
        sound = [one for one in WORKLOADS if one.name in rows and "failed" not in rows[one.name]]
        with ThreadPoolExecutor(at_once) as pool:
            for build in beside:  # should one fail, so does the measure that needs it
                pool.submit(isolated, *build, work)
            for one, future in [(one, pool.submit(isolated, function, one, work)) for one in sound]:
                rows[one.name].update(future.result())
                done(f"{function.__name__} {one.name}")

    def done(what: str) -> None:
        output.write_text(json.dumps(results, indent=1) + "\n")
        print(f"{time.monotonic() - start:4.0f} s  {what}", flush=True)

    phase(models.cold_start, max(jobs // 4, 1))  # it is timed, so each is left four cores
    phase(models.build_and_check, jobs, [build for extra in chosen for build in EXTRAS[extra]])
    phase(models.compare, 1)
    for extra in chosen:
        results[extra.__name__] = isolated(extra, work)
        done(extra.__name__)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="measure only what has one of these texts in its name")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"))
    parser.add_argument("--jobs", type=int, default=1, help="models to build at once; inference is timed alone")
    parser.add_argument("--output", type=Path, default=Path(__file__).with_name("results.json"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(TRTX_CACHE_DIR=cache, TRTX_DEVICE="cuda", CUDA_CACHE_PATH=str(Path(cache, "driver")))
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"  # as trtx sets it: a plan loads only under the value it was built with
        results = measure(arguments.work, arguments.jobs, arguments.only, arguments.output)
    if '"failed":' in json.dumps(results):
        raise SystemExit(f"Some measures failed: see {arguments.output}.")


if __name__ == "__main__":
    main()
