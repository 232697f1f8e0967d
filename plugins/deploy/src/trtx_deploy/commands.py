"""The command line. Each command imports its module when it runs, so that `trtx --help` is quick."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from trtx import TrtxError, hookimpl

_DATA = "Inputs by name as .npz, or a model's only input as .npy."
PASSES = ("load", "infer", "fold", "fallback", "rewrite", "rows", "kernels", "precision", "fuse", "overflow", "place")
"""The compiler's passes, which are named here so that `--help` need not import it."""

ModelPath = Annotated[
    Path, Argument(metavar="MODEL", help="A model's folder, graph file or prefix, or a .trtx file.", show_default=False)
]
Precision = Annotated[str | None, Option(metavar="NAME", help="fp32 (the default), tf32, fp16 or bf16.")]
Shapes = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=SIZES",
        help="x=1x3x640x640, or x=MIN:OPT:MAX. Repeat an input for several profiles. "
        "By default, the shapes that the model's folder declares.",
    ),
]
Data = Annotated[Path | None, Option(metavar="FILE", help=f"{_DATA} They give the shapes that --shape does not.")]
NeededData = Annotated[Path, Option(metavar="FILE", help=_DATA, show_default=False)]
KeepFp32 = Annotated[
    list[str] | None, Option(metavar="OP", help="An op type, or an op's output, to compute in fp32. Repeatable.")
]
Kernels = Annotated[str | None, Option(metavar="WHEN", help="Use CUDA kernels: auto (the default), never or always.")]
Workspace = Annotated[str | None, Option(metavar="SIZE", help="TensorRT's limit on scratch memory, such as 1GiB.")]
Fallback = Annotated[str, Option(metavar="ACTION", help="What to do when an op would run on the host: warn or error.")]
AnyDevice = Annotated[
    str | None, Option(metavar="NAME", help="cuda, cuda:N, simulator or auto. By default TRTX_DEVICE, else auto.")
]
RealDevice = Annotated[
    str | None, Option(metavar="NAME", help="cuda, cuda:N, simulator or auto. By default TRTX_DEVICE, else cuda.")
]
Image = Annotated[
    str | None, Option(metavar="INPUT", help="Take this input as uint8 NHWC images, with --mean and --scale.")
]
Mean = Annotated[str | None, Option(metavar="M[,M...]", help="This is subtracted from the image. By default 0.")]
Scale = Annotated[
    str | None, Option(metavar="S[,S...]", help="The image is then multiplied by this, such as 1/255. By default 1.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def inspect(
    model: ModelPath,
    precision: Precision = None,
    shape: Shapes = None,
    data: Data = None,
    keep_fp32: KeepFp32 = None,
    kernels: Kernels = None,
    image: Image = None,
    mean: Mean = None,
    scale: Scale = None,
    after: Annotated[
        str | None, Option(metavar="PASS", help=f"Print the graph after this pass instead: {', '.join(PASSES)}.")
    ] = None,
    why: Annotated[bool, Option("--why", help="Also say why rewrites declined.")] = False,
    json: Json = False,
) -> None:
    """Tell whether a model will work, how it will run, and all that it lacks. It needs no GPU and no weights."""
    from trtx_deploy import _inspect, _job

    if after is not None and (after := after.strip().lower()) not in PASSES:
        raise TrtxError(f"There is no pass {after!r}. Give --after one of: {', '.join(PASSES)}.")
    job = _job.read_job(
        model, data, shape, image=(image, mean, scale), inspecting=True,
        precision=precision, keep_fp32=keep_fp32, kernels=kernels,
    )  # fmt: skip
    _inspect.inspect(job, after=after, why=why, as_json=json)


def build(
    model: ModelPath,
    output: Annotated[
        str,  # a Path would lose the slash that shows a folder to be meant
        Option("--output", "-o", metavar="FILE", help="A .trtx file, or .engine or .plan for a bare TensorRT plan."),
    ],
    precision: Precision = None,
    shape: Shapes = None,
    data: Data = None,
    max_error: Annotated[
        float | None,
        Option(
            metavar="E",
            help="Fail unless each output's relative L2 error on --data is within this. "
            "By default the build aims at verify's bound.",
        ),
    ] = None,
    keep_fp32: KeepFp32 = None,
    kernels: Kernels = None,
    workspace: Workspace = None,
    fallback: Fallback = "warn",
    device: AnyDevice = None,
    image: Image = None,
    mean: Mean = None,
    scale: Scale = None,
) -> None:
    """Build a model into a file. With --data, check it, and keep in fp32 the ops that those inputs need."""
    from trtx_deploy import _build, _files, _job

    job = _job.read_job(
        model, data, shape, image=(image, mean, scale), device=_job.any_device(device), fallback=fallback,
        precision=precision, keep_fp32=keep_fp32, kernels=kernels, workspace=workspace,
        bare=_files.is_bare_plan(Path(output)),
    )  # fmt: skip
    _build.build_file(job, output, max_error)


def infer(
    model: ModelPath,
    data: NeededData,
    output: Annotated[
        str,
        Option("--output", "-o", metavar="FILE", help="Outputs by name as .npz, or the only one as .npy."),
    ],
    precision: Precision = None,
    shape: Shapes = None,
    keep_fp32: KeepFp32 = None,
    kernels: Kernels = None,
    workspace: Workspace = None,
    fallback: Fallback = "warn",
    device: RealDevice = None,
    image: Image = None,
    mean: Mean = None,
    scale: Scale = None,
    seed: Annotated[int | None, Option(help="Makes random ops draw the same numbers each time.")] = None,
) -> None:
    """Run a model once."""
    from trtx_deploy import _infer, _job

    job = _job.read_job(
        model, data, shape, image=(image, mean, scale), device=device, fallback=fallback,
        precision=precision, keep_fp32=keep_fp32, kernels=kernels, workspace=workspace,
    )  # fmt: skip
    _infer.infer(job, output, seed)


def verify(
    model: ModelPath,
    data: NeededData,
    precision: Precision = None,
    shape: Shapes = None,
    max_error: Annotated[
        float | None,
        Option(
            metavar="E",
            help="The relative L2 error to allow in each output. By default 1e-4 in fp32, and 0.03 in fp16.",
        ),
    ] = None,
    out: Annotated[
        Path, Option("--out", "-o", metavar="DIR", help="The folder in which a wrong op is saved as a case.")
    ] = Path("verify-failures"),
    keep_fp32: KeepFp32 = None,
    kernels: Kernels = None,
    workspace: Workspace = None,
    fallback: Fallback = "warn",
    device: AnyDevice = None,
    image: Image = None,
    mean: Mean = None,
    scale: Scale = None,
) -> None:
    """Compare a model with the reference, and name the first op that goes wrong."""
    from trtx_deploy import _job, _verify

    job = _job.read_job(
        model, data, shape, image=(image, mean, scale), device=_job.any_device(device), fallback=fallback,
        precision=precision, keep_fp32=keep_fp32, kernels=kernels, workspace=workspace,
    )  # fmt: skip
    raise typer.Exit(0 if _verify.verify(job, max_error, out.expanduser()) else 1)


def bench(
    model: ModelPath,
    precision: Precision = None,
    shape: Shapes = None,
    data: Data = None,
    warmup: Annotated[
        float, Option(metavar="SECONDS", min=0, max=3600, help="How long to run before measuring.")
    ] = 2.0,
    seconds: Annotated[float, Option(metavar="S", min=0, max=3600, help="How long to measure.")] = 2.0,
    top: Annotated[int, Option(metavar="N", min=0, help="How many of the slowest ops to show.")] = 15,
    keep_fp32: KeepFp32 = None,
    kernels: Kernels = None,
    workspace: Workspace = None,
    fallback: Fallback = "warn",
    device: RealDevice = None,
    image: Image = None,
    mean: Mean = None,
    scale: Scale = None,
    json: Json = False,
) -> None:
    """Measure latency, throughput, memory and the time of each op on a GPU."""
    from trtx_deploy import _bench, _job

    job = _job.read_job(
        model, data, shape, image=(image, mean, scale), device=device, fallback=fallback,
        precision=precision, keep_fp32=keep_fp32, kernels=kernels, workspace=workspace,
    )  # fmt: skip
    _bench.bench(job, warmup=warmup, seconds=seconds, top=top, as_json=json)


@hookimpl
def trtx_commands() -> dict[str, Callable[..., None]]:
    return {"inspect": inspect, "build": build, "infer": infer, "verify": verify, "bench": bench}
