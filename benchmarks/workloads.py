"""What is measured."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trtx import Array

Shape = tuple[int, int, int, int]


@dataclass(frozen=True)
class Workload:
    model: str
    shape: Shape
    nms: bool = False
    """Whether it ends in NMS, which the peer cannot build."""

    @property
    def name(self) -> str:
        return f"{self.model}-{self.shape[0]}"

    def folder(self, work: Path) -> Path:
        return work / "models" / self.model


@dataclass(frozen=True)
class Recipe:
    """One way to take the peer's model to fp16."""

    name: str
    balanced: bool = False
    """Whether each filter is rounded so that it keeps its sum, which costs no time."""
    fp32_share: float = 0
    """The share of the nodes that stay in fp32. They are the first, whose errors grow most."""

    def onnx(self, work: Path, name: str) -> Path:
        return work / "onnx" / f"{name}_{RECIPES.index(self)}.onnx"


def built(work: Path, name: str) -> Path:
    """The path of a file that a run makes."""
    (work / "built").mkdir(exist_ok=True)
    return work / "built" / name


def read_arrays(path: Path) -> dict[str, Array]:
    with np.load(path) as archive:
        return dict(archive)


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    np.savez(path, **arrays)  # type: ignore[arg-type]


WORKLOADS = [
    Workload("ppocrv3_det", (1, 3, 640, 640)),
    Workload("ppocr_cls", (6, 3, 48, 192)),
    Workload("crnn_en", (6, 3, 32, 100)),
    Workload("pplcnet_textline_ori", (6, 3, 80, 160)),
    Workload("ppocrv4_det", (1, 3, 640, 640)),
    Workload("ppocrv4_rec", (6, 3, 48, 320)),
    Workload("ppocrv5_mobile_det", (1, 3, 640, 640)),
    Workload("ppocrv5_mobile_rec", (6, 3, 48, 320)),
    Workload("ppliteseg", (1, 3, 512, 1024)),
    Workload("resnet50", (1, 3, 224, 224)),
    Workload("resnet50", (32, 3, 224, 224)),
    Workload("ppyolo_tiny", (1, 3, 320, 320), nms=True),
    Workload("picodet_s_pedestrian", (1, 3, 192, 192), nms=True),
]
VARYING = WORKLOADS[0]
VARYING_NAME = "varying"
VARYING_RANGE = ((1, 3, 32, 32), (1, 3, 640, 640), (1, 3, 960, 960))
RECIPES = [
    Recipe("fp16"),
    Recipe("fp16, balanced", balanced=True),
    Recipe("an eighth in fp32", balanced=True, fp32_share=1 / 8),
    Recipe("a quarter in fp32", balanced=True, fp32_share=1 / 4),
    Recipe("half in fp32", balanced=True, fp32_share=1 / 2),
    Recipe("fp32", fp32_share=1),
]
"""From the fastest to the most exact."""
