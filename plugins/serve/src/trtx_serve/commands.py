"""The command line. Each command imports its modules when it runs, so that `trtx --help` is quick."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from trtx import TrtxError, hookimpl

_MODEL = "A model's folder, graph file or prefix, or a .trtx file."

Precision = Annotated[str | None, Option(metavar="NAME", help="fp32 (the default), tf32, fp16 or bf16.")]
Shapes = Annotated[
    list[str] | None,
    Option(
        metavar="[MODEL:]NAME=SIZES",
        help="x=MIN:OPT:MAX, such as x=1x3x48x32:8x3x48x320:16x3x48x960, or one shape. Repeat an input for several "
        "profiles. By default, the shapes that the model's folder declares.",
    ),
]
KeepFp32 = Annotated[
    list[str] | None, Option(metavar="OP", help="An op type, or an op's output, to compute in fp32. Repeatable.")
]
Kernels = Annotated[str | None, Option(metavar="WHEN", help="Use CUDA kernels: auto (the default), never or always.")]
Workspace = Annotated[str | None, Option(metavar="SIZE", help="TensorRT's limit on scratch memory, such as 1GiB.")]
Device = Annotated[
    str | None,
    Option(metavar="NAME", help="cuda for every GPU, cuda:N, simulator or auto. By default TRTX_DEVICE, else cuda."),
]
MaxBatch = Annotated[
    int,
    Option(
        metavar="N", min=1, max=1 << 16, help="The most samples to join, and the largest batch where none is declared."
    ),
]


def serve(
    models: Annotated[list[Path], Argument(metavar="MODEL...", help=_MODEL, show_default=False)],
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen. 0.0.0.0 lets anyone in.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=1, max=65535, help="The port of HTTP.")] = 8000,
    address: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Join this Ray cluster, or auto. By default one is started.")
    ] = None,
    replicas: Annotated[int, Option(metavar="N", min=1, max=64, help="How many processes serve on each GPU.")] = 1,
    proxy: Annotated[
        bool, Option("--proxy", help="Spread each request over the replicas, and not each connection. It is slower.")
    ] = False,
    max_batch: MaxBatch = 16,
    max_body: Annotated[str, Option(metavar="SIZE", help="A larger request gets 413.")] = "64MiB",
    max_queue: Annotated[
        int, Option(metavar="N", min=1, help="How many requests a replica holds. Further ones get 503.")
    ] = 256,
    precision: Precision = None,
    shape: Shapes = None,
    keep_fp32: KeepFp32 = None,
    kernels: Kernels = None,
    workspace: Workspace = None,
    device: Device = None,
) -> None:
    """Serve models over HTTP, in the Open Inference Protocol. It needs the extra `serve`."""
    if not all(map(find_spec, ("ray", "starlette", "prometheus_client"))):
        raise TrtxError(
            "`trtx serve` needs Ray Serve. Install trtx with the extra `serve`, or run: "
            'pip install "ray[serve]>=2.61,<2.62"'
        )
    from trtx.tooling import parse_bytes
    from trtx_serve import _cluster, _offers, _service

    limits = _service.Limits(parse_bytes(max_body, "--max-body"), max_queue)
    site = _cluster.Site(host.strip(), port, address, _offers.device_name(device), replicas, proxy)
    site.check()
    options = {"precision": precision, "keep_fp32": keep_fp32, "kernels": kernels, "workspace": workspace}
    _cluster.serve(_offers.read_offers(models, shape or (), max_batch, options), site, limits)


def triton(
    model: Annotated[Path, Argument(metavar="MODEL", help=_MODEL, show_default=False)],
    output: Annotated[
        Path, Option("--output", "-o", metavar="REPOSITORY", help="The folder of Triton's models.", show_default=False)
    ],
    name: Annotated[
        str | None, Option("--name", metavar="NAME", help="The name to serve it under. By default its own.")
    ] = None,
    max_batch: MaxBatch = 16,
    precision: Precision = None,
    shape: Shapes = None,
    keep_fp32: KeepFp32 = None,
    kernels: Kernels = None,
    workspace: Workspace = None,
    device: Device = None,
) -> None:
    """Add a model to a repository of NVIDIA's Triton, which runs it on its Python back end."""
    from trtx_serve import _offers, _repository

    folder = _repository.free_folder(output, _offers.name_of(model) if name is None else name)
    options = {"precision": precision, "keep_fp32": keep_fp32, "kernels": kernels, "workspace": workspace}
    (offer,) = _offers.read_offers([model], shape or (), max_batch, options)
    _repository.write_model(offer, folder, _offers.device_name(device))


@hookimpl
def trtx_commands() -> dict[str, Callable[..., None]]:
    return {"serve": serve, "triton": triton}
