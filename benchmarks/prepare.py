"""Prepares both sides' files, with no GPU: seeded weights, and paddle2onnx, onnxslim and fp16 for the peer."""

import argparse
import json
import shutil
import subprocess
import venv
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
from narrowing import narrowed, slimmed
from seeded import sample_inputs, write_seeded
from workloads import RECIPES, SERVED, TWO_STAGE, VARYING, VARYING_NAME, WORKLOADS, Workload

import trtx

EXPORTERS = {
    ".pdmodel": ("env-protobuf", ["paddlepaddle==2.6.2", "paddle2onnx==1.3.1", "numpy<2", "setuptools"]),
    ".json": ("env-json", ["paddlepaddle==3.1.1", "paddle2onnx==2.1.0", "packaging", "setuptools"]),
}


def exporter(work: Path, suffix: str) -> Path:
    name, requirements = EXPORTERS[suffix]
    python = work / name / "bin" / "python"
    if not python.exists():
        venv.create(work / name, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
    return python


def source_folder(workload: Workload, models: Sequence[Path], work: Path) -> Path:
    if not workload.exported:
        return max((folder / workload.model for folder in models), key=Path.exists)
    folder, script = work / "graphs" / workload.model, Path(__file__).with_name("export_graph.py")
    subprocess.run([exporter(work, ".pdmodel"), script, workload.model, folder], check=True)
    return folder


def export_two_stage(work: Path) -> None:
    python, script = exporter(work, ".pdmodel"), Path(__file__).with_name("export_rcnn.py")
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-deps", "paddledet==2.6.0"], check=True)
    subprocess.run([python, script, TWO_STAGE.model, TWO_STAGE.folder(work)], check=True)


def tune(source: Path, work: Path, name: str, shapes: Mapping[str, Sequence[int | str]]) -> None:
    slim = slimmed(onnx.load(source), shapes)
    for recipe in RECIPES:
        onnx.save(narrowed(slim, recipe), recipe.onnx(work, name))


def adaptive_pool_sizes(graph: trtx.Graph, inputs: Mapping[str, trtx.Array]) -> dict[str, tuple[int, ...]]:
    """paddle2onnx writes an adaptive pool as a plain one, whose window is wrong unless it knows the input's size."""
    pools = [op for op in graph.ops if op.attrs.get("adaptive") and op.attrs["ksize"] != [1, 1]]
    pooled = trtx.reference(graph.with_outputs(op.reads[0] for op in pools), inputs)
    return {name: array.shape for name, array in pooled.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", help="the folders that hold a folder for each model")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"))
    arguments = parser.parse_args()
    work = arguments.work
    (work / "onnx").mkdir(parents=True, exist_ok=True)
    if not TWO_STAGE.folder(work).exists():
        print("Preparing", TWO_STAGE.name, flush=True)
        export_two_stage(work)
    for workload in [*WORKLOADS, *SERVED]:
        last = (
            workload.folder(work) / "inference.pdiparams" if workload.loops else RECIPES[-1].onnx(work, workload.name)
        )
        if last.exists():
            continue
        print("Preparing", workload.name, flush=True)
        source = source_folder(workload, arguments.models, work)
        graph_file = write_seeded(source, workload.folder(work), (1, *workload.shape[1:]))
        shutil.rmtree(work / "built", ignore_errors=True)  # the peer's engines and the references are of older files
        if workload.loops:
            continue
        graph, plain = trtx.load(graph_file), workload.folder(work) / "plain.onnx"
        cut = [name for op in graph.ops if "nms" in op.type for name in (*op.inputs["BBoxes"], *op.inputs["Scores"])]
        inputs = sample_inputs(graph, workload.shape)
        changes = {"cut": cut, "sizes": adaptive_pool_sizes(graph, inputs)}
        script = Path(__file__).with_name("export_onnx.py")
        subprocess.run([exporter(work, graph_file.suffix), script, graph_file, plain, json.dumps(changes)], check=True)
        if workload == VARYING:
            tune(plain, work, VARYING_NAME, {"x": (1, 3, "height", "width")})
        tune(plain, work, workload.name, {name: x.shape for name, x in inputs.items()})
        plain.unlink()


if __name__ == "__main__":
    main()
