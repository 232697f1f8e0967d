"""What a command is asked to work on: a graph, its data and its settings, checked before anything slow begins."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import trtx
from trtx import Array, Graph, Model, TrtxError
from trtx.ext import Outline, Program, Range, Registry, Settings, installed, open_device
from trtx.tooling import (
    BuiltFile,
    Fusing,
    LackingShapes,
    all_ops,
    check_names,
    choose_profile,
    compile_with,
    complain,
    host_array,
    is_built_file,
    leave_tf32,
    open_built,
    read_built,
    read_npy,
    read_npz,
    read_outline,
    read_shape_flags,
    show_shape,
    unsized_inputs,
)
from trtx_deploy._declared import with_declared
from trtx_deploy._files import holds_one_array, is_bare_plan
from trtx_deploy._image import image_input
from trtx_deploy._progress import Progress


@dataclass(frozen=True)
class Job:
    path: Path
    graph: Graph
    data: dict[str, Array] | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    """The keywords of `Settings.of`."""
    device: str | None = None
    fallback: str = "warn"
    built: BuiltFile | None = None
    """The file at `path`, if it is a built one of this very graph."""
    registry: Registry = field(default_factory=installed)
    data_file: Path | None = None
    flags: Sequence[str] = ()
    """Those of the command line that decide what is built."""
    fusing: Fusing = "measured"
    outline: Outline | None = None
    """For `inspect`, what loading found out about the model."""

    @property
    def settings(self) -> Settings:
        return Settings.of(self.graph, **self.options)

    @property
    def as_built(self) -> bool:
        """Whether the plans in the file are those that are asked for."""
        return self.built is not None and self.built.settings == self.settings

    def with_options(self, **options: Any) -> "Job":
        return replace(self, options={**self.options, **options})

    def fused_like(self, program: Program) -> "Job":
        """For a trial, which is not worth measuring: fused with guesses if the model is fused, and else not at all."""
        return self.fused_by("guessed" if program.fused else "none")

    def fused_by(self, fusing: Fusing) -> "Job":
        return replace(self, fusing=fusing)

    def with_graph(self, part: Graph) -> "Job":
        """The same job on a part of its graph."""
        names = {name for op in all_ops(part.ops) for name in (op.type, *op.writes)}
        kept = [name for name in self.options.get("keep_fp32", ()) if name in names]
        return replace(self.with_options(keep_fp32=kept), graph=part, built=None)

    def build_command(self) -> str:
        """The command that builds the same, with the ops that the data need in fp32."""
        output = self.path.resolve().stem + "-widened" * is_built_file(self.path) + ".trtx"
        data = str(self.data_file or "inputs.npz")
        return shlex.join(["trtx", "build", str(self.path), "-o", output, *self.flags, "--data", data])

    def fitting_data(self) -> dict[str, Array]:
        assert self.data is not None
        choose_profile(self.settings.profiles, self.data)
        return self.data

    def model(self, progress: Progress | None = None, *, cache: bool = True) -> Model:
        common: dict[str, Any] = {"device": self.device, "cache": cache, "progress": progress}
        if (
            self.built
            and self.as_built
            and self.fusing == "measured"
            and not (self.fallback == "error" and self._has_fallbacks())
        ):
            device = open_device(self.device, self.registry)
            return open_built(self.path, self.built, device, cache, progress, self.registry)
        if self.built and progress and self.fusing == "measured":
            progress(f"{self.path} was built with other settings, so its graph is built again")
        with self.doubting_shapes():
            return compile_with(
                self.fusing, self.graph, fallback=self.fallback, registry=self.registry, **common, **self.options
            )

    @contextmanager
    def doubting_shapes(self) -> Iterator[None]:
        """Models take more sizes than they declare, so others are tried. If that fails, they are the likely cause."""
        try:
            yield
        except TrtxError as error:
            if not (doubts := self.undeclared_shapes()):
                raise
            raise TrtxError(
                f"{doubts[0]} Give it the sizes that it declares. With the given sizes, it fails: {error}"
            ) from error

    def undeclared_shapes(self) -> list[str]:
        return [
            f"Input {name!r} is given the shape {range_}, but the model declares {self.graph.inputs[name]}."
            for profile in self.settings.profiles
            for name, range_ in profile.items()
            if any(
                size != -1 and not low <= size <= high
                for size, low, high in zip(self.graph.inputs[name].shape, range_.min, range_.max, strict=True)
            )
        ]

    def warn_of_undeclared_shapes(self) -> None:
        for doubt in self.undeclared_shapes()[:1]:
            complain("warning", f"{doubt} The given shape is used, since the model's ops accept it.")

    def _has_fallbacks(self) -> bool:
        return bool(self.built and self.built.program and self.built.program.fallbacks)


def any_device(device: str | None) -> str:
    return device or os.environ.get("TRTX_DEVICE") or "auto"


def read_job(
    path: Path,
    data_file: Path | None,
    shape_flags: Sequence[str] | None,
    *,
    image: tuple[str | None, str | None, str | None] = (None, None, None),
    device: str | None = None,
    fallback: str = "warn",
    inspecting: bool = False,
    bare: bool = False,
    **flags: Any,
) -> Job:
    """A built file's own settings, or the shapes that a model's folder declares, stand in for flags that are not given.

    For `inspecting`, the model needs neither weights nor shapes. `bare` is for a bare plan.
    """
    path, registry = path.expanduser(), installed()
    if is_bare_plan(path) and path.is_file() and not is_built_file(path):
        raise TrtxError(f"{path} is a bare TensorRT plan, which has no graph. Name its model or a .trtx file instead.")
    if (fallback := fallback.strip().lower()) not in ("warn", "error"):
        raise TrtxError(f"Unknown fallback {fallback!r}. Choose from: warn, error.")
    if bare and not open_device(device, registry).simulated:
        leave_tf32()  # before TensorRT is first used, so that a trial run is as exact as the plan will be, and no more
    built = read_built(path) if is_built_file(path) else None
    outline = read_outline(path, registry) if inspecting and not built else None
    loaded = built.graph if built else outline.graph if outline else trtx.load(path, registry=registry)
    graph = _with_image(loaded, *image)
    options = _options_of(built.settings) if built else {"shapes": {}}
    if built and graph is not built.graph:
        built, options["shapes"] = None, {}
    data = None if data_file is None else _read_data(data_file, graph)
    sampled = {name: [Range(*[array.shape] * 3)] for name, array in (data or {}).items()}
    options["shapes"] = {**sampled, **options["shapes"], **read_shape_flags(shape_flags or (), graph)}
    options.update({name: value for name, value in flags.items() if value not in (None, [], ())})
    if loaded.file and unsized_inputs(loaded, options["shapes"]):
        opened, precision = None if inspecting else open_device(device, registry), options.get("precision", "fp32")
        try:
            options["shapes"] = with_declared(options["shapes"], loaded, image[0], precision, opened, registry)
        except LackingShapes as lack:
            if not inspecting:
                raise
            for note in lack.notes:
                complain("warning", note)
    words = _words({**flags, "shape": shape_flags, **dict(zip(("image", "mean", "scale"), image, strict=True))})
    return Job(
        path,
        graph,
        data,
        options,
        device,
        fallback,
        built,
        registry,
        data_file and data_file.expanduser(),
        words,
        outline=outline,
    )


def _words(flags: Mapping[str, str | Sequence[str] | None]) -> list[str]:
    repeated = {name: [given] if isinstance(given, str) else given or () for name, given in flags.items()}
    return [
        word for name, values in repeated.items() for one in values for word in (f"--{name.replace('_', '-')}", one)
    ]


def _options_of(settings: Settings) -> dict[str, Any]:
    options = dict(vars(settings))
    profiles = options.pop("profiles")
    return {**options, "shapes": {name: [profile[name] for profile in profiles] for name in profiles[0]}}


def _read_arrays(path: Path, names: Sequence[str]) -> dict[str, Array]:
    if not holds_one_array(path):
        return read_npz(path)
    array = read_npy(path)
    if len(names) != 1:
        keywords = ", ".join(f"{name!r}: ..." for name in names)
        raise TrtxError(
            f"{path} holds one array with no name, but the model has {len(names)} inputs. "
            f"Write them with np.savez(FILE, **{{{keywords}}})."
        )
    return {names[0]: array}


def _read_data(path: Path, graph: Graph) -> dict[str, Array]:
    arrays = _read_arrays(path, list(graph.inputs))
    try:
        check_names(arrays, graph.inputs)
        for name, declared in graph.inputs.items():
            if arrays[name].ndim != declared.ndim:
                shown = show_shape(arrays[name].shape)
                raise TrtxError(
                    f"Input {name!r} has the shape {shown}, but the model takes {declared}. "
                    f"Give it {declared.ndim} axes."
                )
        return {name: host_array(name, arrays[name], declared.dtype) for name, declared in graph.inputs.items()}
    except TrtxError as error:
        raise TrtxError(f"{path}: {error}") from error


def _with_image(graph: Graph, name: str | None, mean: str | None, scale: str | None) -> Graph:
    if name is not None:
        return image_input(graph, name, mean=_numbers("--mean", mean or "0"), scale=_numbers("--scale", scale or "1"))
    if (mean, scale) != (None, None):
        raise TrtxError("--mean and --scale need --image INPUT, the name of the input that takes images.")
    return graph


def _numbers(flag: str, text: str) -> list[float]:
    try:
        fractions = (word.partition("/") for word in text.strip("[]() ").split(","))
        return [float(top) / float(bottom if slash else 1) for top, slash, bottom in fractions]
    except (ValueError, ZeroDivisionError):
        raise TrtxError(f"Cannot read {flag} {text!r}. Write it like 127.5, 1/255 or 123.7,116.3,103.5.") from None
