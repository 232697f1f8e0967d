"""What is measured."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trtx import Array

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Workload:
    model: str
    shape: Shape
    nms: bool = False
    """Whether it ends in NMS, which the peer cannot build."""
    tuned: bool = True
    """Whether the times of its kernels have guided work on trtx. Whoever studies those of an unseen one sets this."""
    exported: bool = False
    """Whether export_graph.py writes its graph. The user brings the others."""
    loops: bool = False
    """Whether it has a loop that TensorRT cannot build from ONNX, so that its peer is that of host_loop.py."""

    @property
    def name(self) -> str:
        return f"{self.model}-{self.shape[0]}"

    def folder(self, work: Path) -> Path:
        return work / "models" / self.model


@dataclass(frozen=True)
class Ranged:
    """A workload's model, built for a range of shapes, and the shapes that it then meets for the first time."""

    workload: Workload
    range: tuple[Shape, Shape, Shape]
    new_shapes: tuple[Shape, ...]

    @property
    def name(self) -> str:
        return f"{self.workload.model}-range"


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
    path = work / "built" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def ours(work: Path, name: str = "") -> Path:
    """The path of what trtx builds. That goes at the start of a run, while the peers and the references stay."""
    return built(work, f"trtx/{name}")


def read_arrays(path: Path) -> dict[str, Array]:
    with np.load(path) as archive:
        return dict(archive)


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Whole or not at all, since a later run takes the file for done."""
    np.savez(draft := path.with_suffix(".draft.npz"), **arrays)  # type: ignore[arg-type]
    draft.replace(path)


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
    Workload("slanet_ch", (1, 3, 488, 488), loops=True),
    Workload("ppocrv6_small_rec", (6, 3, 48, 320), tuned=False),
    Workload("mobilenet_v2", (1, 3, 224, 224), tuned=False, exported=True),
    Workload("densenet121", (1, 3, 224, 224), tuned=False, exported=True),
    Workload("ernie_base", (8, 128), tuned=False, exported=True),
]
TWO_STAGE = Workload("faster_rcnn", (1, 3, 800, 1344))
"""It has a measure of its own, in two_stage.py."""
SERVED = [Workload("ppocr_cls", (1, 3, 48, 192)), Workload("ernie_base", (1, 128), exported=True)]
"""What one request holds in serving.py."""
BY_NAME = {workload.name: workload for workload in WORKLOADS}
COLD = ["ppocrv5_mobile_rec-6", "densenet121-1", "ernie_base-8"]
"""Those whose cold start is timed, with the machine to themselves. The last two are the deepest and the largest."""
DETECTOR_RANGE = Ranged(
    BY_NAME["ppocrv5_mobile_det-1"],
    ((1, 3, 32, 32), (1, 3, 736, 736), (1, 3, 4000, 4000)),
    tuple((1, 3, *size) for size in ((960, 544), (320, 480), (704, 960), (96, 352), (960, 1280))),
)
RECOGNISER_RANGE = Ranged(
    BY_NAME["ppocrv5_mobile_rec-6"],
    ((1, 3, 48, 160), (1, 3, 48, 320), (8, 3, 48, 3200)),
    tuple((batch, 3, 48, width) for batch, width in ((3, 320), (6, 427), (8, 256), (1, 1203), (5, 648))),
)
TEXTLINE_RANGE = Ranged(
    BY_NAME["pplcnet_textline_ori-6"],
    ((1, 3, 80, 160), (1, 3, 80, 160), (8, 3, 80, 160)),
    tuple((batch, 3, 80, 160) for batch in (3, 8, 2, 5, 7)),
)
BATCH_RANGE = Ranged(
    BY_NAME["resnet50-1"],
    ((1, 3, 224, 224), (8, 3, 224, 224), (32, 3, 224, 224)),
    tuple((batch, 3, 224, 224) for batch in (5, 2, 24, 13, 31)),
)
RANGES = [DETECTOR_RANGE, RECOGNISER_RANGE, BATCH_RANGE, TEXTLINE_RANGE]
"""Those of the OCR models are the ones in their `inference.yml`."""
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
