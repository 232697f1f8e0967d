"""Times PaddleOCR on a stream of rendered pages of varied sizes, and the share of that time in its engine.

The first pass meets every page, and most shapes, for the first time. The second repeats the pages.
It needs the extra `paddlex`. With Paddle installed, `--engines trtx paddle_static` times Paddle beside trtx.
"""

import argparse
import gc
import importlib
import json
import logging
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ocr_pages import model_arguments, read_page, render_page

from trtx import Array
from trtx.ext import open_device

_STEPS = ("detection", "orientation", "recognition")
"""In the order in which the pipeline first calls them."""


class Meter(logging.Handler):
    """Times every call of PaddleX's runners, of whatever engine, and Python's collections. It counts trtx's builds."""

    def __init__(self) -> None:
        from paddlex.inference.models.runners import InferenceRunner

        super().__init__()
        self.reset()
        logging.getLogger("paddlex.trtx").addHandler(self)
        for runner in InferenceRunner.__subclasses__():
            runner.__call__ = self._timed(runner.__call__)
        gc.callbacks.append(lambda phase, _: self.collections.append(time.perf_counter()))

    def reset(self) -> None:
        self.builds = 0
        self.collections: list[float] = []
        """When each began, and when it ended."""
        self.seconds: dict[object, list[float]] = defaultdict(list)

    def emit(self, record: logging.LogRecord) -> None:
        self.builds += record.getMessage().startswith("Building")

    def _timed(self, call: Callable[..., Any]) -> Callable[..., Any]:
        def timed(runner: object, x: Sequence[Array]) -> Any:
            start = time.perf_counter()
            outputs = call(runner, x)
            self.seconds[runner].append(time.perf_counter() - start)
            return outputs

        return timed


def one_pass(ocr: Any, pages: Sequence[Array], meter: Meter) -> dict[str, Any]:
    meter.reset()
    seconds, lines = [], 0
    for page in pages:
        start = time.perf_counter()
        lines += len(read_page(ocr, page))
        seconds.append(time.perf_counter() - start)
    return {
        "lines": lines,
        "page_ms": _milliseconds(seconds),
        "share_in_engine": round(sum(map(sum, meter.seconds.values())) / sum(seconds), 3),
        "call_ms": {step: _milliseconds(calls) for step, calls in zip(_STEPS, meter.seconds.values(), strict=True)},
        "builds": meter.builds,
        "longest_collection_ms": round(float(np.diff(meter.collections[:])[::2].max(initial=0)) * 1e3, 2),
    }


def _milliseconds(seconds: Sequence[float]) -> dict[str, float]:
    figures = {"median": np.median(seconds), "max": max(seconds), "total": sum(seconds)}
    return {name: round(float(value) * 1e3, 2) for name, value in figures.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="the folder that holds models/ and paddleocr/")
    parser.add_argument("--engines", nargs="+", default=["trtx"])
    parser.add_argument("--precision", default="fp16", help="of trtx")
    parser.add_argument("--pages", type=int, default=24)
    parser.add_argument("--largest", type=int, default=1280, help="the most pixels a side; the fewest is a quarter")
    parser.add_argument("--output", type=Path, default=Path(__file__).with_suffix(".json"))
    args = parser.parse_args()

    importlib.import_module("trtx_paddlex")
    from paddleocr import PaddleOCR

    sizes = np.random.default_rng(0).integers(args.largest // 4, args.largest + 1, (args.pages, 2))
    pages = [render_page(height, width, seed) for seed, (height, width) in enumerate(sizes.tolist())]
    meter, rows = Meter(), list[dict[str, Any]]()
    setting = {
        "device": open_device().description,
        "precision": args.precision,
        "pages": args.pages,
        "largest": args.largest,
    }
    for engine in args.engines:
        config = {"precision": args.precision} if engine == "trtx" else None
        with tempfile.TemporaryDirectory() as work:
            start = time.perf_counter()
            ocr = PaddleOCR(engine=engine, engine_config=config, **model_arguments(args.shared, Path(work)))
            print(json.dumps({"engine": engine, "start_s": round(time.perf_counter() - start, 1)}), flush=True)
            for name in ("first", "second"):
                rows.append({"engine": engine, "pass": name, **one_pass(ocr, pages, meter)})
                print(json.dumps(rows[-1]), flush=True)
                args.output.write_text(json.dumps({**setting, "rows": rows}, indent=1) + "\n", "utf-8")
            ocr.close()


if __name__ == "__main__":
    main()
