"""`trtx infer`."""

from pathlib import Path

from trtx import TensorType, TrtxError
from trtx.tooling import columns, complain, say
from trtx_deploy._direct import answer
from trtx_deploy._files import NPY, NPZ, writable, write_npy, write_npz
from trtx_deploy._job import Job
from trtx_deploy._progress import timed_progress
from trtx_deploy._words import device_words, overflow_remedy


def infer(job: Job, name: str, seed: int | None) -> None:
    kind = NPY if Path(name).suffix.lower() in NPY.suffixes else NPZ
    output = writable(name, kind, job.path, job.data_file)
    if kind is NPY and len(job.graph.outputs) != 1:
        raise TrtxError(
            f"A .npy file holds one array, but the model's outputs are {', '.join(job.graph.outputs)}. "
            f"Give -o {output.with_suffix('.npz')}, which holds them all by name."
        )
    data = job.fitting_data()
    with job.model(timed_progress()) as model, job.doubting_shapes():
        outputs, overflow = answer(model, data, seed)
    job.warn_of_undeclared_shapes()
    if kind is NPY:
        write_npy(output, *outputs.values())
    else:
        write_npz(output, outputs)
    precision = "fp32" if overflow else model.settings.precision
    say(f"Wrote {output}, computed in {precision} on {device_words(model.device)}")
    columns([(name, str(TensorType.of(array))) for name, array in outputs.items()])
    if overflow:
        complain("warning", f"{overflow} So the outputs come from a build in fp32. {overflow_remedy(job)}")
