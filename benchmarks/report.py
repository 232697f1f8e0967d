"""Writes the figures of results.json and soak.json into the docs, and draws their chart."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from timers import LIMIT
from workloads import WORKLOADS

HERE = Path(__file__).parent
PAGES = [HERE.parent / "docs" / "performance.md", HERE.parent / "README.md"]
SIDES = ("trtx", "peer")
Json = Mapping[str, Any]


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows]]
    return "\n".join(lines) if rows else "This has not been measured."


def timed(spread: Json) -> str:
    return "{median:.0f} ({p10:.0f}–{p90:.0f})".format_map(spread)  # noqa: RUF001


def error(value: float) -> str:
    return f"{value:.4f}" if value <= LIMIT else f"**{value:.4f}**, over the limit"


def ratio(sides: Json, ours: str = "trtx", theirs: str = "peer", of: str = "median") -> float:
    return float(sides[ours][of] / sides[theirs][of])


def having(results: Json, name: str, key: str) -> list[Json]:
    """The row, if it has that figure."""
    return [row] if key in (row := results["rows"].get(name, {})) else []


def models(results: Json, key: str, *, nms: bool = False) -> dict[str, Json]:
    """The rows that have that figure, by their titles."""
    return {
        f"{workload.model} {'x'.join(map(str, workload.shape))}": row
        for workload in WORKLOADS
        for row in having(results, workload.name, key)
        if workload.nms == nms
    }


def ratios(results: Json, key: str) -> dict[str, float]:
    return {name: ratio(row[key]) for name, row in models(results, key).items()}


def over_polygraphy(results: Json) -> list[float]:
    rows = models(results, "polygraphy_us").values()
    return [row["host_us"]["trtx"]["median"] / row["polygraphy_us"]["median"] for row in rows]


def kernels(results: Json) -> dict[str, Json]:
    return {name: row for name, row in results["rows"].get("kernels_against_copy", {}).items() if name != "failed"}


def targets(results: Json) -> str:
    gpu, host = (list(ratios(results, key).values()) for key in ("gpu_us", "host_us"))
    starts, memory = (models(results, key).values() for key in ("warm_s", "memory_mib"))
    crnn = [ratio(row["gpu_us"]) for row in having(results, "crnn_en-6", "gpu_us")]
    copies = [ratio(row, "kernel", "copy") for row in kernels(results).values()]
    stream = [ratio(row["host_us"], of="total_ms") for row in having(results, "varying_sizes", "host_us")]
    mib = [row["memory_mib"]["trtx"] / row["memory_mib"]["peer"] for row in memory]
    measures: list[tuple[str, Callable[[list[float]], float], list[float], float]] = [
        ("GPU time over the peer's, the worst model", max, gpu, 1.03),
        ("the same, geometric mean", geometric_mean, gpu, 0.85),
        ("the same, crnn_en", max, crnn, 0.6),
        ("NumPy to NumPy over the peer's loop, the worst model", max, host, 1.0),
        ("NumPy to NumPy over Polygraphy, geometric mean", geometric_mean, over_polygraphy(results), 0.33),
        ("yolo_box and split over a copy, the worst", max, copies, 1.5),
        ("warm start over cold, the worst model", max, [row["warm_s"] / row["cold_s"] for row in starts], 0.25),
        ("warm start in seconds, the worst model", max, [row["warm_s"] for row in starts], 2),
        ("a stream of varying sizes over the peer", max, stream, 1.0),
        ("device memory over the peer's, the worst model", max, mib, 1.1),
    ]
    return table(
        ["measure", "result", "aim, at most", ""],
        [
            (what, f"{summary(values):.2f}", aim, "met" if summary(values) <= aim else "**missed**")
            if values
            else (what, "not measured", aim, "")
            for what, summary, values, aim in measures
        ],
    )


def machine(results: Json) -> str:
    lines = ["Measured on {device}, with {tensorrt} and {cores} CPU cores.".format_map(results["machine"])]
    if failed := [name for name, row in results["rows"].items() if "failed" in row]:
        lines.append(f"These rows failed, so some or all of their figures are missing: {', '.join(failed)}.")
    if absent := [workload.name for workload in WORKLOADS if not having(results, workload.name, "gpu_us")]:
        lines.append(f"These workloads were not timed: {', '.join(absent)}.")
    return "\n".join(lines)


def gpu_times(results: Json) -> str:
    return table(
        ["model", "trtx", "peer", "ratio", "error: trtx", "peer", "the peer's recipe"],
        [
            [
                name,
                *(timed(row["gpu_us"][side]) for side in SIDES),
                f"{ratio(row['gpu_us']):.2f}",
                *(error(row[f"{side}_error"]) for side in SIDES),
                row["peer_recipe"],
            ]
            for name, row in models(results, "gpu_us").items()
        ],
    )


def host_times(results: Json) -> str:
    return table(
        ["model", "trtx", "the peer's loop", "ratio", "its fastest way", "Polygraphy"],
        [
            [
                name,
                *(timed(row["host_us"][side]) for side in SIDES),
                f"{ratio(row['host_us']):.2f}",
                row["peer_way"],
                timed(row["polygraphy_us"]) if "polygraphy_us" in row else "not measured",
            ]
            for name, row in models(results, "host_us").items()
        ],
    )


def detectors(results: Json) -> str:
    return table(
        ["model", "GPU: trtx, with NMS", "peer, without", "call: trtx, with NMS", "peer, without", "NMS on the host"],
        [
            [
                name,
                *(timed(row[kind][side]) for kind in ("gpu_us", "host_us") for side in SIDES),
                f"{row['peer_nms_us']['median']:.0f}" if "peer_nms_us" in row else "not measured",
            ]
            for name, row in models(results, "host_us", nms=True).items()
        ],
    )


def starts_and_memory(results: Json) -> str:
    return table(
        ["model", "cold, s", "warm, s", "MiB: trtx", "peer"],
        [
            [name, row["cold_s"], row["warm_s"], *(f"{row['memory_mib'][side]:.0f}" for side in SIDES)]
            for nms in (False, True)
            for name, row in models(results, "memory_mib", nms=nms).items()
        ],
    )


def uint8_images(results: Json) -> str:
    sides = {"uint8": "a uint8 image", "float32": "a float32 one, normalised"}
    rows = [[sides[one], timed(row[one])] for row in having(results, "uint8_images", "uint8") for one in sides]
    return table(["ppocrv3_det at 640x640", "a call"], rows)


def varying_sizes(results: Json) -> str:
    lines: list[list[object]] = []
    for key, what in (("host_us", "NumPy to NumPy"), ("gpu_us", "on the GPU")):
        for row in having(results, "varying_sizes", key):
            stream = "{count} images of {distinct} sizes".format_map(row)
            totals = (f"{row[key][side]['total_ms']:.0f}" for side in SIDES)
            lines.append([f"{stream}, {what}, ms", *totals, f"{ratio(row[key], of='total_ms'):.2f}"])
            lines.append(["one of them, µs", *(timed(row[key][side]) for side in SIDES), ""])
    notes = []
    for row in having(results, "varying_sizes", "host_us"):
        lines.append(["the error over all sizes", *(error(row[f"{side}_stream_error"]) for side in SIDES), ""])
        notes.append(f"The peer's recipe is {row['peer_recipe']}.")
        if not row["specialised"]:
            notes.append("TensorRT was still specialising when the time for that ran out, which can slow either side.")
    for row in having(results, "new_sizes", "trtx"):
        lines.append(["the first call at a new size, s", *(row[side]["seconds"] for side in SIDES), ""])
        lines.append(["the host memory that it keeps, MiB", *(row[side]["host_mib"] for side in SIDES), ""])
    return "\n\n".join(filter(None, [table(["ppocrv3_det", *SIDES, "ratio"], lines), " ".join(notes)]))


def kernel_times(results: Json) -> str:
    sides = ("kernel", "layers", "copy")
    rows = kernels(results).items()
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
    def summary(key: str) -> str:
        values = ratios(results, key).values()
        extremes = f"from {min(values):.2f} to {max(values):.2f}"
        return f"**{geometric_mean(values):.2f}** over {len(values)} workloads, {extremes}"

    lines = []
    if ratios(results, "gpu_us"):
        lines.append(f"On the GPU: {summary('gpu_us')}.")
    if ratios(results, "host_us"):
        lines.append(f"From NumPy to NumPy, against a hand-written loop with its best transfers: {summary('host_us')}.")
    if polygraphy := over_polygraphy(results):
        lines.append(f"From NumPy to NumPy, against Polygraphy: {geometric_mean(polygraphy):.2f}.")
    for row in having(results, "varying_sizes", "gpu_us"):
        gpu, host = (ratio(row[key], of="total_ms") for key in ("gpu_us", "host_us"))
        lines.append(f"For images of varying sizes: **{gpu:.2f}** on the GPU, and {host:.2f} from NumPy to NumPy.")
    return (
        f"trtx's time over that of paddle2onnx with the same TensorRT, in fp16 on {results['machine']['device']}, "
        "as geometric means:\n\n" + "\n".join(f"- {line}" for line in lines)
    )


def figures(results: Json, soak: Json) -> dict[str, str]:
    parts = (machine, targets, gpu_times, host_times, detectors, starts_and_memory, kernel_times, headline)
    return {"load": load(soak), **{part.__name__: part(results) for part in (*parts, uint8_images, varying_sizes)}}


def filled(page: Path) -> str:
    """The page, with what stands between `<!-- NAME -->` and `<!-- end -->` written anew."""
    texts = figures(*(json.loads((HERE / name).read_text("utf-8")) for name in ("results.json", "soak.json")))
    return re.sub(
        r"(<!-- (\w+) -->\n).*?<!-- end -->",
        lambda found: f"{found[1]}{texts[found[2]]}\n<!-- end -->",
        page.read_text("utf-8"),
        flags=re.DOTALL,
    )


def draw(by_model: Mapping[str, float], path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "trtx"})
    figure, axes = pyplot.subplots(figsize=(8, 4), layout="constrained")
    names = sorted(by_model, key=by_model.__getitem__, reverse=True)
    axes.bar_label(axes.barh(names, [by_model[name] for name in names]), fmt="%.2f", padding=-30, color="white")
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xlabel("GPU time of trtx over that of the ONNX route (less is better)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page), "utf-8")
    draw(ratios(json.loads((HERE / "results.json").read_text("utf-8")), "gpu_us"), PAGES[0].with_suffix(".svg"))
