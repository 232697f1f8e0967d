"""Reads the shapes in PaddleX's `inference.yml` and PaddleDetection's `infer_cfg.yml`, and finds their inputs."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from reprlib import repr as brief
from typing import Any

import yaml

from trtx import TensorType, TrtxError
from trtx.ext import DeclaredShapes, Range
from trtx.tooling import check_limit
from trtx_paddle._preprocess import image_size

_FILES = ("inference.yml", "infer_cfg.yml")
_SECTIONS = (("paddle_infer", "trt_dynamic_shapes"), ("tensorrt", "dynamic_shapes"))
"""PaddleX reads the first by default, so that one wins."""

Inputs = Mapping[str, TensorType]


class _Loader(yaml.SafeLoader):
    """The safe loader, which also reads the tuples that `yaml.dump` writes, and a `=` in a list of characters."""


for _tag, _like in (("python/tuple", "seq"), ("value", "str")):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.yaml_constructors[f"tag:yaml.org,2002:{_like}"])


def read_declared(folder: Path, inputs: Inputs) -> DeclaredShapes | None:
    """From the first of the folder's files that gives any range."""
    notes: list[str] = []
    files = [folder / name for name in _FILES if (folder / name).is_file()]
    for file in files:
        reading = _Reading(file, inputs, notes)
        if ranges := reading.ranges():
            return DeclaredShapes(file, ranges, tuple(notes))
    return DeclaredShapes(files[0], {}, tuple(notes)) if files else None


class _Reading:
    def __init__(self, file: Path, inputs: Inputs, notes: list[str]) -> None:
        self._file, self._inputs, self._notes = file, inputs, notes

    def ranges(self) -> dict[str, Range]:
        earlier = len(self._notes)
        try:
            config = _parse(self._file)
            tables = list(_shape_tables(config))
            ranges = self._matched(self._listed(tables)) if tables else self._of_preprocessing(config)
        except TrtxError as error:
            self._note(str(error))
            return {}
        if not ranges and len(self._notes) == earlier:
            self._note("declares no shapes")
        return ranges and self._completed(ranges)

    def _note(self, predicate: str) -> None:
        self._notes.append(f"{self._file} {predicate.rstrip('.')}.")

    def _listed(self, tables: list[dict[Any, Any]]) -> dict[str, Range]:
        ranges: dict[str, Range] = {}
        faults: dict[str, None] = {}
        for name, entry in ((str(name), entry) for table in tables for name, entry in table.items()):
            try:
                range_ = _range(entry)
            except TrtxError as error:
                faults[f"gives {name!r} the shapes {brief(entry)}, which are not used: {error}"] = None
            else:
                if ranges.setdefault(name, range_) != range_:
                    self._note(f"gives {name!r} both {ranges[name]} and {range_}. The first, Paddle's, is used")
        for fault in faults:
            self._note(fault)
        return ranges

    def _matched(self, listed: Mapping[str, Range]) -> dict[str, Range]:
        """By the graph's names. An unknown name stands for an input if each of the two fits only the other."""
        strays = {name: range_ for name, range_ in listed.items() if name not in self._inputs}
        free = {name: type_ for name, type_ in self._inputs.items() if name not in listed}
        fits = {stray: _candidates(range_, free) for stray, range_ in strays.items()}
        ranges = {}
        for name, range_ in listed.items():
            if name not in strays and len(range_.opt) == self._inputs[name].ndim:
                ranges[name] = range_
            elif name not in strays:
                self._note(f"gives {name!r} the range {range_}, which is not used: that input is {self._inputs[name]}")
            elif len(fits[name]) == 1 and sum(fits[name][0] in others for others in fits.values()) == 1:
                ranges[fits[name][0]] = range_
                self._note(f"names the input {name!r}, which the model lacks. It is taken to mean {fits[name][0]!r}")
            else:
                inputs = ", ".join(self._inputs)
                self._note(f"names the input {name!r}, which is not used: the model's inputs are {inputs}")
        return ranges

    def _of_preprocessing(self, config: Mapping[Any, Any]) -> dict[str, Range]:
        """One image, of the size that PaddleDetection's preprocessing gives it."""
        images = [name for name, type_ in self._inputs.items() if type_.ndim == 4]
        if "Preprocess" not in config or not images:
            return {}
        if len(images) > 1 and "image" not in images:
            raise TrtxError(f"describes one image, but does not say which of {', '.join(images)} takes it")
        name = "image" if "image" in images else images[0]
        batch, channels, height, width = self._inputs[name].shape
        if size := image_size(config):
            height, width = size
        elif -1 in (height, width):
            raise TrtxError("fixes no size: what its preprocessing gives depends on the size of each image")
        shape = (max(batch, 1), 3 if channels < 0 else channels, height, width)
        return {name: Range(shape, shape, shape)}

    def _completed(self, ranges: dict[str, Range]) -> dict[str, Range]:
        """An input that is left out, and of which only the batch is dynamic, takes the batch that the others share."""
        batches = {tuple(shape[:1] for shape in range_) for range_ in ranges.values() if range_.opt}
        for name, type_ in self._inputs.items():
            if name in ranges or -1 not in type_.shape:
                continue
            if len(batches) == 1 and -1 not in type_.shape[1:]:
                ranges[name] = Range(*((*batch, *type_.shape[1:]) for batch in min(batches)))
            else:
                self._note(f"gives no range for the input {name!r}")
        return {name: ranges[name] for name in self._inputs if name in ranges}


def _parse(file: Path) -> Mapping[Any, Any]:
    try:
        check_limit("graph_bytes", file.stat().st_size, "is too large. It")
        config = yaml.load(file.read_bytes(), _Loader)
    except OSError as error:
        raise TrtxError(f"cannot be read: {error.strerror}") from error
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise TrtxError(f"cannot be read as YAML{line}: {cause}") from error
    except yaml.reader.ReaderError as error:
        raise TrtxError(f"is not text in UTF-8, at position {error.position}. Save it in that encoding") from error
    except (ValueError, LookupError, AttributeError, RecursionError) as error:
        raise TrtxError("cannot be read as YAML: it holds a malformed value, or is nested too deeply") from error
    if not isinstance(config, dict):
        raise TrtxError("holds no settings. It may be empty, or left by a download that failed")
    return config


def _shape_tables(config: Mapping[Any, Any]) -> Iterator[dict[Any, Any]]:
    for backends in ("backend_configs", "backend_config"):  # the second is from before PaddleX 3.0
        for section in _SECTIONS:
            table: Any = config
            for key in ("Hpi", backends, *section):
                table = table.get(key) if isinstance(table, dict) else None
            if table and isinstance(table, dict):
                yield table


def _range(entry: Any) -> Range:
    if not isinstance(entry, list) or len(entry) != 3 or not all(isinstance(shape, list) for shape in entry):
        raise TrtxError("a range is three shapes, the smallest, the optimal and the largest")
    if not all(type(size) is int and 0 <= size < 1 << 31 for shape in entry for size in shape):
        raise TrtxError("each size must be a whole number, from 0 to below 2^31")
    if len(set(map(len, entry))) > 1:
        raise TrtxError("they differ in their number of axes")
    if not all(low <= best <= high for low, best, high in zip(*entry, strict=True)):
        raise TrtxError("they are not in the order smallest, optimal, largest")
    return Range(*map(tuple, entry))


def _candidates(range_: Range, inputs: Inputs) -> list[str]:
    """The inputs of the range's rank. Of several, those whose fixed sizes lie within it."""
    alike = [name for name, type_ in inputs.items() if type_.ndim == len(range_.opt)]

    def fits(name: str) -> bool:
        sizes = zip(range_.min, inputs[name].shape, range_.max, strict=True)
        return all(size < 0 or low <= size <= high for low, size, high in sizes)

    return alike if len(alike) == 1 else list(filter(fits, alike))
