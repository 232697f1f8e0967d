"""Paddle's shape range files: a ShapeRangeInfos message in protobuf's text format."""

import logging
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from google.protobuf import text_format

from trtx import TrtxError
from trtx.ext import Range
from trtx.tooling import FileKind, check_limit, destination, write_atomically
from trtx_paddle._messages import message_class

_log = logging.getLogger("trtx.paddle")
_RANGE_FILE = FileKind("a shape range file", rb"(\xef\xbb\xbf)?(\s|#[^\n]*\n)*shape_range_info")
_REMEDY = "Write it anew with collect_shape_range_info."


def read_ranges(path: Path) -> dict[str, Range]:
    try:
        check_limit("graph_bytes", path.stat().st_size, str(path))
        message = text_format.Parse(path.read_text("utf-8-sig"), message_class("ShapeRangeInfos")())
    except OSError as error:
        raise TrtxError(f"Cannot read the shape range file {path}: {error.strerror}. {_REMEDY}") from error
    except (ValueError, text_format.ParseError) as error:
        raise TrtxError(f"{path} is not a shape range file in UTF-8: {error!s:.200}. {_REMEDY}") from error
    return {
        info.name: Range(tuple(info.min_shape), tuple(info.opt_shape), tuple(info.max_shape))
        for info in message.shape_range_info
    }


class Collector:
    """Keeps a file of the shapes run so far. As in Paddle, `opt` is each axis's most frequent size."""

    def __init__(self, name: str) -> None:
        self._path = destination(name, _RANGE_FILE).absolute()
        self._sizes: dict[str, list[Counter[int]]] = {}
        self._written: dict[str, Range] = {}

    def record(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        for name, shape in shapes.items():
            for counter, size in zip(self._sizes.setdefault(name, [Counter() for _ in shape]), shape, strict=True):
                counter[size] += 1
        ranges = {
            name: Range(tuple(map(min, axes)), tuple(axis.most_common(1)[0][0] for axis in axes), tuple(map(max, axes)))
            for name, axes in self._sizes.items()
        }
        if ranges != self._written:
            self._written = ranges
            self._write()

    def _write(self) -> None:
        message = message_class("ShapeRangeInfos")()
        for name, (low, best, high) in self._written.items():
            message.shape_range_info.add(name=name, min_shape=low, max_shape=high, opt_shape=best)
        try:
            write_atomically(destination(self._path, _RANGE_FILE), [text_format.MessageToString(message).encode()])
        except TrtxError as error:  # PaddleOCR collects into the model's folder, which may be read-only
            _log.warning("Going on without saving the shape ranges: %s", error)
