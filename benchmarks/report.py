"""Writes the figures of results.json, soak.json and serving.json into the docs, and draws their chart."""

import json
import re
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean, median

from figures import (
    COMPARED,
    DECODERS,
    DETECTORS,
    TUNED,
    UNSEEN,
    Json,
    Target,
    figure,
    first_calls,
    floors,
    range_ratio,
    ratio,
    ratios,
    targets_of,
)
from timers import LIMIT
from workloads import COLD, RANGES, SERVED, TWO_STAGE, WORKLOADS, Workload

from trtx.tooling import show_shape

HERE = Path(__file__).parent
PAGES = [HERE.parent / "docs" / "performance.md", HERE.parent / "README.md"]
SIDES = ("trtx", "peer")
MISSING = "not measured"
SHARE_OF_COPIES = 0.9
TIMES_THE_PEER = 2


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    cells = [[MISSING if cell is None else str(cell) for cell in row] for row in [header, ["---"] * len(header), *rows]]
    return "\n".join(f"| {' | '.join(row)} |" for row in cells) if rows else "This has not been measured."


def timed(spread: Json | None) -> str | None:
    return "{median:.0f} ({p10:.0f}–{p90:.0f})".format_map(spread) if spread else None  # noqa: RUF001


def number(value: float | None, digits: int = 2) -> str | None:
    return None if value is None else f"{value:.{digits}f}"


def error(value: float | None) -> str | None:
    return number(value, 4) if value is None or value <= LIMIT else f"**{value:.4f}**, over the limit"


def title(workload: Workload) -> str:
    return f"{workload.model} {show_shape(workload.shape)}" + ", unseen" * (not workload.tuned)


def having(results: Json, name: str, key: str) -> list[Json]:
    """The row, if it has that figure."""
    return [row] if key in (row := results["rows"].get(name, {})) else []


def both(results: Json, workload: Workload, key: str) -> list[str | None]:
    """Each side's time, and their ratio."""
    times = (timed(figure(results, workload.name, key, side)) for side in SIDES)
    return [*times, number(ratio(results, workload.name, key))]


def chosen(results: Json, row: str) -> str | None:
    counts = figure(results, row, "chosen")
    return "{fused_launches}, {engines}".format_map(counts) if counts else None


def outcome(target: Target) -> list[object]:
    aim = "" if target.aim is None else target.aim
    if not (measured := target.measured):
        return [target.what, None, aim, ""]
    result, whole = target.summary(measured), len(measured) == len(target.values)
    verdict = "" if target.aim is None else "**missed**" if result > target.aim else "met" if whole else "met by those"
    return [
        target.what,
        f"{result:.2f}" + f", from {len(measured)} of {len(target.values)}" * (not whole),
        aim,
        verdict,
    ]


def targets(results: Json) -> str:
    return table(["measure", "result", "aim, at most", ""], [outcome(one) for one in targets_of(results, COLD)])


def machine(results: Json) -> str:
    lines = ["Measured on {device}, with {tensorrt} and {cores} CPU cores.".format_map(results["machine"])]
    if failed := [name for name, row in results["rows"].items() if "failed" in row]:
        lines.append(f"These rows failed, so some or all of their figures are missing: {', '.join(failed)}.")
    if absent := [workload.name for workload in WORKLOADS if not having(results, workload.name, "gpu_us")]:
        lines.append(f"These workloads were not timed: {', '.join(absent)}.")
    return "\n".join(lines)


def on_gpu(results: Json, workloads: Sequence[Workload], sides: Sequence[str]) -> str:
    def floor(workload: Workload) -> str | None:
        return "{:.0f}, {:.0f}".format(*times) if (times := floors(results, workload)) else None

    return table(
        ["model", *sides, "ratio", "floor: bytes, operations", "fused launches, engines"],
        [[title(one), *both(results, one, "gpu_us"), floor(one), chosen(results, one.name)] for one in workloads],
    )


def gpu_times(results: Json) -> str:
    return on_gpu(results, COMPARED, SIDES)


def ceilings(results: Json) -> str:
    for row in having(results, "ceilings", "bytes_per_second"):
        return (
            f"On this GPU a copy of 1 GiB reads and writes {row['bytes_per_second'] / 1e12:.2f} TB/s, and TensorRT's "
            f"product of two 8192x8192 matrices\nin fp16 does {row['operations_per_second'] / 1e12:.0f} TFLOP/s."
        )
    return "This GPU's rates have not been measured."


def errors(results: Json) -> str:
    return table(
        ["model", "error: trtx", "peer", "the peer's recipe"],
        [
            [title(one), *(error(row.get(f"{side}_error")) for side in SIDES), row.get("peer_recipe")]
            for one in WORKLOADS
            for row in having(results, one.name, "trtx_error")
        ],
    )


def host_times(results: Json) -> str:
    return table(
        ["model", "trtx", "the peer's loop", "ratio", "its fastest way"],
        [[title(one), *both(results, one, "host_us"), figure(results, one.name, "peer_way")] for one in COMPARED],
    )


def detectors(results: Json) -> str:
    calls = [
        [title(one), *both(results, one, "host_us"), number(figure(results, one.name, "peer_nms_us", "median"), 0)]
        for one in DETECTORS
    ]
    header = ["model", "a call: trtx, with NMS", "peer, without", "ratio", "NMS on the host"]
    return f"{on_gpu(results, DETECTORS, ['GPU: trtx, with NMS', 'peer, without'])}\n\n{table(header, calls)}"


def two_stage(results: Json) -> str:
    rows: list[list[object]] = []
    for row in having(results, TWO_STAGE.name, "gpu_us"):
        rows = [
            ["NumPy to NumPy, µs", *(timed(row["host_us"].get(side)) for side in SIDES)],
            ["on the GPU, µs", timed(row["gpu_us"]["trtx"]), ""],
            ["of that in the kernels between the engines", row.get("between_engines_us"), ""],
            [f"found, of the {row['clear']} boxes whose margin is clear", *map(row["found"].get, SIDES)],
        ]
    return table([title(TWO_STAGE), *SIDES], rows)


def decoders(results: Json) -> str:
    return table(
        ["model", "GPU: trtx", "the host's loop", "ratio", "a call: trtx", "the host's loop", "ratio"],
        [[title(one), *both(results, one, "gpu_us"), *both(results, one, "host_us")] for one in DECODERS],
    )


def ranges(results: Json) -> str:
    times, calls, notes = [], [], []
    for one in RANGES:
        span = f"{show_shape(one.range[0])} to {show_shape(one.range[2])}"
        sides = (timed(figure(results, one.name, "gpu_us", side)) for side in ("range", "one_shape"))
        times.append([title(one.workload), span, *sides, number(range_ratio(results, one)), chosen(results, one.name)])
        for row in having(results, one.name, "first_call_ms"):
            first = [ms for ms in first_calls(results, [one]) if ms is not None]
            summaries = (number(summary(first), 1) for summary in (median, max))
            calls.append([one.workload.model, *summaries, row["host_mib"], error(row["trtx_error"])])
        if figure(results, one.name, "specialised") is False:
            notes.append(f"TensorRT was still specialising {one.workload.model} when the time for that ran out.")
    tables = [
        table(["model", "range", "built for it", "for one shape", "ratio", "fused launches, engines"], times),
        table(["model", "a first call, ms: median", "worst", "host MiB kept for each", "error"], calls) * bool(calls),
    ]
    return "\n\n".join(filter(None, [*tables, " ".join(notes)]))


def starts_and_memory(results: Json) -> str:
    return table(
        ["model", "cold, s", "warm, s", "MiB: trtx", "peer"],
        [
            [
                title(one),
                row.get("cold_alone_s", None if one.name in COLD else ""),
                row["warm_s"],
                *(number(figure(results, one.name, "memory_mib", side), 0) for side in SIDES),
            ]
            for one in WORKLOADS
            for row in having(results, one.name, "warm_s")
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
            lines.append(
                [f"{stream}, {what}, ms", *totals, number(ratio(results, "varying_sizes", key, of="total_ms"))]
            )
            lines.append(["one of them, µs", *(timed(row[key][side]) for side in SIDES), ""])
    notes = []
    for row in having(results, "varying_sizes", "host_us"):
        lines.append(["the error over all sizes", *(error(row[f"{side}_stream_error"]) for side in SIDES), ""])
        notes.append(f"The peer's recipe is {row['peer_recipe']}.")
        if not row["specialised"]:
            notes.append("TensorRT was still specialising when the time for that ran out, which can slow either side.")
    return "\n\n".join(filter(None, [table(["ppocrv3_det", *SIDES, "ratio"], lines), " ".join(notes)]))


def kernel_times(results: Json) -> str:
    sides, rows = ("kernel", "layers", "copy"), results["rows"].get("kernels_against_copy", {})
    ops = {name: row for name, row in rows.items() if isinstance(row, dict)}
    return table(["op", *sides], [[name, *(timed(row[side]) for side in sides)] for name, row in ops.items()])


def load(soak: Json) -> str:
    def mixups(key: str) -> str:
        return "{wrong} of {calls:,} results differ from those of a thread alone".format_map(soak[key])

    def memory(key: str) -> str:
        host, device = (", ".join(str(soak[key][side][at]) for at in (0, 4, -1)) for side in ("host_mib", "device_mib"))
        return f"MiB in the first, fifth and last tenth of {soak[key]['rounds']:,}: host {host}; GPU {device}"

    def rate(side: str) -> str | None:
        if not (found := soak.get("throughput", {}).get(side)):
            return None
        speed = "{median:,} calls a second ({least:,} to {most:,})".format_map(found["calls_per_second"])
        return speed + "; {wrong} of {calls:,} results differ".format_map(found)

    def share() -> str | None:
        if not rate("one_model"):
            return None
        one, copies = (soak["throughput"][side]["calls_per_second"]["median"] for side in ("one_model", "copies"))
        return f"{one / copies:.2f}, " + ("met" if one / copies >= SHARE_OF_COPIES else "**missed**")

    return table(
        ["load", "result"],
        [
            ["1 thread", rate("one_thread")],
            ["8 threads, one model", rate("one_model")],
            ["8 threads, a copy of the model each", rate("copies")],
            [f"one model over the copies, with a target of {SHARE_OF_COPIES}", share()],
            ["16 threads, one model", mixups("one_model")],
            ["16 threads, cloned predictors", mixups("cloned_predictors")],
            ["calls of 80 shapes", memory("varying_shapes")],
            ["calls of ever new shapes, `TRTX_SHAPE_MEMORY=1GiB`", memory("new_shapes")],
            ["rounds of open, run and close", memory("open_and_close")],
        ],
    )


def serving(served: Json) -> str:
    def cell(run: Json) -> str:
        return "{per_second:,} ({p50_ms:.1f}, {p99_ms:.1f})".format_map(run)

    rows, verdicts, busiest = [], [], 0.0
    for workload, row in ((one, row) for one in SERVED for row in having(served, one.model, "ways")):
        for way, by_clients in row["ways"].items():
            name = "with `--proxy`" if way == "proxy" else way.removeprefix("direct ")
            for clients, sides in by_clients.items():
                times = number(sides["trtx"]["per_second"] / max(sides["peer"]["per_second"], 1))
                rows.append([title(workload), name, clients, *(cell(sides[side]) for side in SIDES), times])
                busiest = max(busiest, *(sides[side]["clients_busy"] for side in SIDES))
        ours, theirs = (max(way["64"][side]["per_second"] for way in row["ways"].values()) for side in SIDES)
        verdict = "met" if ours >= TIMES_THE_PEER * theirs else "**missed**"
        worst = " and ".join(str(error(row["errors"][side])) for side in SIDES)
        verdicts.append(
            f"- {workload.model}: at 64 clients, trtx's best is {ours / theirs:.2f} times the peer's best, "
            f"so the aim of {TIMES_THE_PEER} is {verdict}. Their errors are {worst}."
        )
    figures = table(["model", "replicas", "clients", *SIDES, "ratio"], rows)
    if not rows:
        return figures
    where = "Measured on {device} with Ray {ray} and {cores} cores, for {seconds:g} s each.".format_map(
        served["machine"]
    )
    verdicts += [f"- {one.model} was {MISSING}." for one in SERVED if not having(served, one.model, "ways")]
    notes = [*verdicts, f"- {where} No process of the clients used more than {busiest:.2f} of a core."]
    return "\n".join([figures, "", *(textwrap.fill(note, 120, subsequent_indent="  ") for note in notes)])


def ocr_stream(stream: Json) -> str:
    def cells(row: Json) -> list[object]:
        times = ("{median:.1f} ({max:.0f})".format_map(one) for one in (row["page_ms"], *row["call_ms"].values()))
        return [row["engine"], row["pass"], *times, f"{row['share_in_engine']:.0%}", row["builds"]]

    header = ["engine", "pass", "a page", "detection", "orientation", "recognition", "share in the engine", "builds"]
    figures = table(header, list(map(cells, stream["rows"])))
    where = "\n\nMeasured in {precision} on {device}, on {pages} pages of up to {largest} pixels a side."
    return figures + where.format_map(stream) if stream["rows"] else figures


def headline(results: Json) -> str:
    def summary(workloads: Sequence[Workload], key: str) -> str:
        if not (values := [value for value in ratios(results, workloads, key) if value is not None]):
            return MISSING
        count = f"{len(values)} of " * (len(values) < len(workloads)) + str(len(workloads))
        return f"**{geometric_mean(values):.2f}** over {count} workloads, from {min(values):.2f} to {max(values):.2f}"

    def names(workloads: Sequence[Workload]) -> str:
        return ", ".join(dict.fromkeys(workload.model for workload in workloads))

    lines = [
        f"On the GPU, for the models that trtx was tuned on: {summary(TUNED, 'gpu_us')}. These are {names(TUNED)}.",
        f"On the GPU, for models that it was not tuned on: {summary(UNSEEN, 'gpu_us')}. These are {names(UNSEEN)}.",
        f"From NumPy to NumPy, against a hand-written loop with its best transfers: {summary(COMPARED, 'host_us')}.",
    ]
    if having(results, "varying_sizes", "gpu_us"):
        gpu, host = (number(ratio(results, "varying_sizes", key, of="total_ms")) for key in ("gpu_us", "host_us"))
        lines.append(f"For a stream of varying sizes, tuned on: **{gpu}** on the GPU, and {host} from NumPy to NumPy.")
    return (
        f"trtx's time over that of paddle2onnx with the same TensorRT, in fp16 on {results['machine']['device']}, "
        "as geometric means:\n\n" + "\n".join(textwrap.fill(f"- {line}", 120, subsequent_indent="  ") for line in lines)
    )


def texts_of(results: Json, soak: Json) -> dict[str, str]:
    models = (gpu_times, ceilings, errors, host_times, detectors, two_stage, decoders, ranges, starts_and_memory)
    parts = (machine, targets, *models, kernel_times, uint8_images, varying_sizes, headline)
    return {"load": load(soak), **{part.__name__: part(results) for part in parts}}


def filled(page: Path) -> str:
    """The page, with what stands between `<!-- NAME -->` and `<!-- end -->` written anew."""
    results, soak, served, stream = (
        json.loads((HERE / f"{name}.json").read_bytes()) for name in ("results", "soak", "serving", "ocr_stream")
    )
    texts = {**texts_of(results, soak), "serving": serving(served), "ocr_stream": ocr_stream(stream)}
    return re.sub(
        r"(<!-- (\w+) -->\n).*?<!-- end -->",
        lambda found: f"{found[1]}{texts[found[2]]}\n<!-- end -->",
        page.read_text("utf-8"),
        flags=re.DOTALL,
    )


def draw(by_model: Mapping[str, float], path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "trtx"})
    chart, axes = pyplot.subplots(figsize=(8, 5), layout="constrained")
    names = sorted(by_model, key=by_model.__getitem__, reverse=True)
    axes.bar_label(axes.barh(names, [by_model[name] for name in names]), fmt="%.2f", padding=-30, color="white")
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xlabel("GPU time of trtx over that of the ONNX route (less is better)")
    axes.spines[["top", "right"]].set_visible(False)
    chart.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page), "utf-8")
    by_title = zip(
        map(title, COMPARED), ratios(json.loads((HERE / "results.json").read_bytes()), COMPARED, "gpu_us"), strict=True
    )
    draw({name: value for name, value in by_title if value is not None}, PAGES[0].with_suffix(".svg"))
