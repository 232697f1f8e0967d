"""`trtx infer`."""

from pathlib import Path

from trtx import TensorType, TrtxError
from trtx.ext import columns, say
from trtx_deploy._files import check_writable, names_built_model, spare_model, write_npz
from trtx_deploy._job import Job
from trtx_deploy._progress import timed_progress
from trtx_deploy._words import device_words


def infer(job: Job, output: Path) -> None:
    check_writable(output, job.path, job.data_file)
    spare_model(output, job.path)
    if names_built_model(output):
        raise TrtxError(f"Cannot write the outputs to {output}, which names a built model. Give -o a .npz file.")
    data = job.fitting_data()
    with job.model(timed_progress()) as model, job.doubting_shapes():
        outputs = model.run(data)
    job.warn_of_undeclared_shapes()
    write_npz(output, outputs)
    say(f"Wrote {output}, computed in {model.settings.precision} on {device_words(model.device)}")
    columns([(name, str(TensorType.of(array))) for name, array in outputs.items()])
