"""Writes a part of a model that goes wrong as a case, with its data beside it."""

import itertools
import re
from pathlib import Path

import tomli_w

from trtx import TrtxError
from trtx.tooling import op_table, write_atomically
from trtx_deploy._files import write_npy, write_npz
from trtx_deploy._windows import Judged


def write_case(judged: Judged, label: str, folder: Path) -> Path:
    """It takes a name that no earlier case in the folder has."""
    job, settings = judged.job, judged.job.settings
    stem = re.sub(r"[^A-Za-z0-9_]+", "_", label)[:80] + f"-{settings.precision}"
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    name = next(name for name in names if not (folder / name).exists() and not (folder / f"{name}.toml").exists())
    try:
        (folder / name).mkdir(parents=True)
    except OSError as error:
        raise TrtxError(f"Cannot write the case into {folder}: {error.strerror}. Choose another --out.") from error

    write_npz(folder / name / "inputs.npz", job.fitting_data())
    weights = {}
    for number, (weight, values) in enumerate(job.graph.weights.items()):
        weights[weight] = {"file": f"{name}/weight{number}.npy", "dtype": values.dtype.name}
        write_npy(folder / weights[weight]["file"], values)
    (ranges,) = settings.profiles
    dynamic = any(one.min != one.max for one in ranges.values())
    case = {
        "name": name,
        "precisions": [settings.precision],
        "shapes": "dynamic" if dynamic else "static",
        "kernels": "always" if job.fusing == "guessed" else settings.kernels,
        **{key: value for key in ("keep_fp32", "disable_ops", "workspace") if (value := getattr(settings, key))},
        "data": f"{name}/inputs.npz",
        "outputs": job.graph.outputs,
        "inputs": {
            input_: {"dtype": type_.dtype.name, "shape": type_.shape, **(ranges[input_]._asdict() if dynamic else {})}
            for input_, type_ in job.graph.inputs.items()
        },
        "weights": weights,
        "ops": list(map(op_table, job.graph.ops)),
        "tolerance": {settings.precision: {"rel_l2": judged.deviations[judged.wrong[0]].bound}},
        "expect": {"fallback_ops": judged.fallback_ops},
    }
    write_atomically(folder / f"{name}.toml", [tomli_w.dumps({"case": [case]}).encode()])
    return folder / f"{name}.toml"
