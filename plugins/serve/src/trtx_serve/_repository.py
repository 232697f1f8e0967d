"""Writes a model's folder in a repository of Triton."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from trtx import Array, TensorType, TrtxError
from trtx.ext import BFLOAT16
from trtx.tooling import complain, say
from trtx_serve._offers import Offer
from trtx_serve._protocol import DATATYPES

_MODEL_PY = '''"""Written by `trtx triton`. Triton's Python must have trtx, which runs model.trtx."""

from trtx_serve.triton import TritonPythonModel

__all__ = ["TritonPythonModel"]
'''


def free_folder(repository: Path, name: str) -> Path:
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):  # Triton hands the name to a shell, without quotes
        raise TrtxError(f"Triton cannot serve a model as {name!r}. Give --name another, of A-Z, a-z, 0-9 and _.-")
    folder = repository.expanduser() / name
    if os.path.lexists(folder):
        raise TrtxError(f"{folder} exists, and is left as it is. Remove it first, or give the model another --name.")
    if folder.parent.exists() and not folder.parent.is_dir():
        raise TrtxError(f"{folder.parent} is not a folder. Name the folder of Triton's models, or a new one.")
    return folder


def write_model(offer: Offer, folder: Path, device: str) -> None:
    """Whole or not at all. Where there is no GPU it is built on the simulator, and again when Triton loads it."""
    for name, type_ in (*offer.inputs.items(), *offer.outputs.items()):
        if type_.dtype == BFLOAT16:
            raise TrtxError(f"{name!r} is bfloat16, which Triton's Python back end cannot pass as an array.")
    sample = offer.valid_sample()
    warm_up = sample[0] if sample and all(array.size for array in sample[0].values()) else {}
    with offer.open("auto" if device == "cuda" else device, lambda line: complain(offer.name, line)) as model:
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            # Triton passes over a folder whose name starts with a dot.
            with tempfile.TemporaryDirectory(prefix=".trtx-", dir=folder.parent) as scratch:
                (draft := Path(scratch, "model")).joinpath("1").mkdir(parents=True)
                model.save(draft / "1" / "model.trtx")
                (draft / "1" / "model.py").write_text(_MODEL_PY, "utf-8")
                for number, array in enumerate(warm_up.values()):
                    (draft / "warmup").mkdir(exist_ok=True)
                    (draft / "warmup" / str(number)).write_bytes(
                        (array if offer.batching.refusal else array[:1]).tobytes()
                    )
                lines = _configuration(offer, folder.name, device, warm_up)
                (draft / "config.pbtxt").write_text("".join(f"{line}\n" for line in lines), "utf-8")
                draft.rename(free_folder(folder.parent, folder.name))
        except OSError as error:
            raise TrtxError(f"Cannot write {folder}: {error.strerror or error}.") from error
    say(f"Wrote {folder}.")


def _configuration(offer: Offer, name: str, device: str, warm_up: Mapping[str, Array]) -> Iterator[str]:
    batching = offer.batching
    start = 0 if batching.refusal else 1  # Triton leaves the batch out of each shape
    yield f"name: {_quoted(name)}"
    yield 'backend: "python"'
    yield f"max_batch_size: {batching.largest if start else 0}"
    for side, types in (("input", offer.inputs), ("output", offer.outputs)):
        for tensor, type_ in types.items():
            reshape = " reshape { }" * (type_.ndim == start == 1)
            yield f"{side} {{ name: {_quoted(tensor)} {_type(type_, start)}{reshape} }}"
    if start:
        yield "dynamic_batching { }"
    kind, _, index = device.partition(":")
    if index and kind == "cuda":
        yield f"instance_group {{ kind: KIND_GPU gpus: [{int(index)}] }}"
    else:
        yield f"instance_group {{ kind: {'KIND_AUTO' if kind in ('cuda', 'auto') else 'KIND_CPU'} }}"
    parameters = {"max_batch": str(batching.max_batch), **({} if kind == "cuda" else {"device": kind})}
    for key, value in parameters.items():
        yield f'parameters {{ key: "{key}" value {{ string_value: {_quoted(value)} }} }}'
    if warm_up:
        yield 'model_warmup {\n  name: "sample"'
        yield f"  batch_size: {len(next(iter(warm_up.values()))) if start else 1}"
        for number, (tensor, array) in enumerate(warm_up.items()):
            described = _type(TensorType(array.dtype, array.shape), start)
            yield f'  inputs {{ key: {_quoted(tensor)} value {{ {described} input_data_file: "{number}" }} }}'
        yield "}"


def _type(type_: TensorType, start: int) -> str:
    """Triton wants at least one size, and takes none that is 0."""
    dims = [size or -1 for size in type_.shape[start:]] or [1]
    return f"data_type: TYPE_{DATATYPES[type_.dtype]} dims: {dims}"


def _quoted(text: str) -> str:
    """As protobuf's text format reads it."""
    escaped = (chr(byte) if 32 <= byte < 127 and byte not in b"\"'\\" else f"\\{byte:03o}" for byte in text.encode())
    return f'"{"".join(escaped)}"'
