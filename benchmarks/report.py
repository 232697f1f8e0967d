"""Writes the figures of results.json and soak.json into the docs, and draws their chart."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

HERE = Path(__file__).parent
PAGES = [HERE.parent / "docs" / "performance.md", HERE.parent / "README.md"]
Json = Mapping[str, Any]


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows])


def timed(spread: Json) -> str:
    return "{median:.0f} ({p10:.0f}–{p90:.0f})".format_map(spread)  # noqa: RUF001


def ratio(sides: Json, ours: str = "trtx", theirs: str = "peer") -> float:
    return float(sides[ours]["median"] / sides[theirs]["median"])


def models(results: Json, *, nms: bool) -> dict[str, Json]:
    rows = results["models"].items()
    return {f"{name.split('-')[0]} {'x'.join(map(str, row['shape']))}": row for name, row in rows if row["nms"] == nms}


def gpu_ratios(results: Json) -> dict[str, float]:
    return {name: ratio(row["gpu_us"]) for name, row in models(results, nms=False).items()}


def targets(results: Json) -> str:
    rows, varying = models(results, nms=False).values(), results["varying_sizes"]
    gpu, kernels = gpu_ratios(results).values(), results["kernels_against_copy"].values()
    stream = varying["trtx"]["total_ms"] / varying["peer"]["total_ms"]
    measures = [
        ("GPU time over the peer's, the worst model", max(gpu), 1.03),
        ("the same, geometric mean", geometric_mean(gpu), 0.85),
        ("the same, crnn_en", ratio(results["models"]["crnn_en-6"]["gpu_us"]), 0.6),
        ("NumPy to NumPy over the pinned loop, the worst model", max(ratio(row["host_us"]) for row in rows), 1.0),
        (
            "NumPy to NumPy over Polygraphy, geometric mean",
            geometric_mean(ratio(row["host_us"], theirs="polygraphy") for row in rows),
            0.33,
        ),
        ("yolo_box and split over a copy, the worst", max(ratio(row, "kernel", "copy") for row in kernels), 1.5),
        ("warm start over cold, the worst model", max(row["warm_s"] / row["cold_s"] for row in rows), 0.25),
        ("warm start in seconds, the worst model", max(row["warm_s"] for row in rows), 2),
        ("a stream of varying sizes over the peer", stream, 1.0),
        (
            "device memory over the peer's, the worst model",
            max(row["memory_mib"]["trtx"] / row["memory_mib"]["peer"] for row in rows),
            1.1,
        ),
    ]
    return table(
        ["measure", "result", "aim, at most", ""],
        [(what, f"{got:.2f}", aim, "met" if got <= aim else "**missed**") for what, got, aim in measures],
    )


def gpu_times(results: Json) -> str:
    return table(
        ["model", "trtx", "peer", "ratio", "error: trtx", "peer"],
        [
            [
                name,
                *(timed(row["gpu_us"][side]) for side in ("trtx", "peer")),
                f"{ratio(row['gpu_us']):.2f}",
                *(f"{row['error'][side]:.4f}" for side in ("trtx", "peer")),
            ]
            for name, row in models(results, nms=False).items()
        ],
    )


def host_times(results: Json) -> str:
    return table(
        ["model", "trtx", "pinned loop", "Polygraphy"],
        [
            [name, *(timed(row["host_us"][side]) for side in ("trtx", "peer", "polygraphy"))]
            for name, row in models(results, nms=False).items()
        ],
    )


def detectors(results: Json) -> str:
    rows = models(results, nms=True)
    return table(
        ["model", "GPU: trtx, with NMS", "peer, without", "call: trtx, with NMS", "peer, without", "NMS on the host"],
        [
            [
                name,
                *(timed(row[kind][side]) for kind in ("gpu_us", "host_us") for side in ("trtx", "peer")),
                f"{row['peer_nms_us']['median']:.0f}",
            ]
            for name, row in rows.items()
        ],
    )


def starts_and_memory(results: Json) -> str:
    return table(
        ["model", "cold, s", "warm, s", "MiB: trtx", "peer"],
        [
            [name, row["cold_s"], row["warm_s"], *(f"{row['memory_mib'][side]:.0f}" for side in ("trtx", "peer"))]
            for name, row in {**models(results, nms=False), **models(results, nms=True)}.items()
        ],
    )


def uint8_images(results: Json) -> str:
    sides = {"uint8": "a uint8 image", "float32": "a float32 one, normalised"}
    return table(
        ["ppocrv3_det at 640x640", "a call"], [[sides[one], timed(results["uint8_images"][one])] for one in sides]
    )


def varying_sizes(results: Json) -> str:
    varying, sides = results["varying_sizes"], ("trtx", "peer")
    stream = "the second pass over {count} images of {distinct} sizes, ms".format_map(varying)
    return table(
        ["ppocrv3_det, NumPy to NumPy", *sides],
        [
            [stream, *(f"{varying[side]['total_ms']:.0f}" for side in sides)],
            ["a call in that pass, µs", *(timed(varying[side]) for side in sides)],
            ["the first call at a new size, s", *(varying["new_size"][side]["seconds"] for side in sides)],
            ["the host memory that it keeps, MiB", *(varying["new_size"][side]["host_mib"] for side in sides)],
        ],
    )


def kernel_times(results: Json) -> str:
    sides = ("kernel", "layers", "copy")
    rows = results["kernels_against_copy"].items()
    return table(["op", *sides], [[name, *(timed(row[side]) for side in sides)] for name, row in rows])


def load(soak: Json) -> str:
    def mixups(key: str) -> str:
        return "{wrong} of {calls:,} results differ from those of a thread alone".format_map(soak[key])

    def memory(key: str) -> str:
        host, device = (", ".join(str(soak[key][side][at]) for at in (0, 4, -1)) for side in ("host_mib", "device_mib"))
        return f"MiB in the first, fifth and last tenth of {soak[key]['rounds']:,}: host {host}; GPU {device}"

    return table(
        ["load", "result"],
        [
            ["16 threads, one model", mixups("one_model")],
            ["16 threads, cloned predictors", mixups("cloned_predictors")],
            ["calls of 80 shapes", memory("varying_shapes")],
            ["calls of ever new shapes, `TRTX_SHAPE_MEMORY=1GiB`", memory("new_shapes")],
            ["rounds of open, run and close", memory("open_and_close")],
        ],
    )


def headline(results: Json) -> str:
    gpu, rows = gpu_ratios(results).values(), models(results, nms=False).values()
    calls = (geometric_mean(ratio(row["host_us"], theirs=side) for row in rows) for side in ("peer", "polygraphy"))
    return (
        f"In fp16 on {results['device']}, against paddle2onnx and the same TensorRT, as geometric means over "
        f"{len(rows)} workloads:\n\n"
        f"- Time on the GPU is **{geometric_mean(gpu):.2f}** of the ONNX route's, and from {min(gpu):.2f} to "
        f"{max(gpu):.2f} by model.\n"
        "- A call from NumPy to NumPy takes **{:.2f}** of a hand-written PyCUDA loop's time on that route, and {:.2f} "
        "of Polygraphy's.".format(*calls)
    )


def filled(page: Path) -> str:
    """The page, with what stands between `<!-- NAME -->` and `<!-- end -->` written anew."""
    results, soak = (json.loads((HERE / name).read_text("utf-8")) for name in ("results.json", "soak.json"))
    parts = (targets, gpu_times, host_times, detectors, starts_and_memory, kernel_times, headline)
    texts = {part.__name__: part(results) for part in (*parts, uint8_images, varying_sizes)}
    texts["load"] = load(soak)
    texts["machine"] = "Measured on {device}, with {tensorrt} and {cores} CPU cores.".format_map(results)
    return re.sub(
        r"(<!-- (\w+) -->\n).*?<!-- end -->",
        lambda found: f"{found[1]}{texts[found[2]]}\n<!-- end -->",
        page.read_text("utf-8"),
        flags=re.DOTALL,
    )


def draw(ratios: Mapping[str, float], path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "trtx"})
    figure, axes = pyplot.subplots(figsize=(8, 4), layout="constrained")
    names = sorted(ratios, key=ratios.__getitem__, reverse=True)
    axes.bar_label(axes.barh(names, [ratios[name] for name in names]), fmt="%.2f", padding=-30, color="white")
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xlabel("GPU time of trtx over that of the ONNX route (less is better)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page), "utf-8")
    draw(gpu_ratios(json.loads((HERE / "results.json").read_text("utf-8"))), PAGES[0].with_suffix(".svg"))
