"""PP-StructureV3 on small models that take the places of its own, with seeded weights where none are at hand.

The structure models have SLANet's real graph, with its loop. PP-YOLO stands for each detector, and the text-line
classifier for each classifier.
"""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from ocr_pages import model_arguments
from seeded import write_seeded

from trtx import Array

_TOKENS = ["<tr>", "<td></td>", "<td></td>", "</tr>"] * 12
"""A seeded decoder picks tokens at random, and PaddleX needs some of them to be cells."""
_TABLE_SIZE, _DETECTOR_SIZE, _DETECTOR_CLASSES = 488, 320, 80


def structure_arguments(shared: Path, work: Path) -> dict[str, Any]:
    """Keywords for `PPStructureV3`, whose models are written into `work`."""
    arguments = model_arguments(shared, work)
    steps = {
        "layout_detection": _detector(shared, work, "PP-DocLayout-L", "table"),
        "table_classification": _classifier(shared, work, "PP-LCNet_x1_0_table_cls", ["wired_table", "wireless_table"]),
        "table_orientation_classify": _classifier(shared, work, "PP-LCNet_x1_0_doc_ori", ["0", "180"]),
    }
    for kind, name in (("wired", "SLANet"), ("wireless", "SLANet_plus")):
        steps[f"{kind}_table_structure_recognition"] = _structure(shared, work, name)
        cells = f"RT-DETR-L_{kind}_table_cell_det"
        steps[f"{kind}_table_cells_detection"] = _detector(shared, work, cells, "cell")
    for step, folder in steps.items():
        arguments |= {f"{step}_model_name": folder.name, f"{step}_model_dir": str(folder)}
    # The seeded detector finds a box around the whole page. Merging makes that the only table.
    arguments |= {"layout_threshold": 0.5, "layout_merge_bboxes_mode": "large", "text_det_limit_side_len": 64}
    return {**arguments, "use_formula_recognition": False, "use_region_detection": False}


def read_tables(pipeline: Any, page: Array, **options: Any) -> list[dict[str, Any]]:
    """Each table's HTML, and the boxes of its cells in whole pixels."""
    (result,) = pipeline.predict(page, **options)
    return [
        {"html": table["pred_html"], "cells": np.rint(table["cell_box_list"]).astype(int).tolist()}
        for table in result["table_res_list"]
    ]


def _detector(shared: Path, work: Path, name: str, label: str) -> Path:
    steps = [
        {"type": "Resize", "target_size": [_DETECTOR_SIZE] * 2},
        {"type": "NormalizeImage", "mean": [0.9] * 3, "std": [0.25] * 3},
        {"type": "Permute"},
    ]
    config = {"Preprocess": steps, "label_list": [label] * _DETECTOR_CLASSES}
    return _folder(shared / "models/ppyolo_tiny", work / name, _DETECTOR_SIZE, config)


def _classifier(shared: Path, work: Path, name: str, labels: list[str]) -> Path:
    source = shared / "models/pplcnet_textline_ori"
    config = yaml.safe_load((source / "inference.yml").read_text("utf-8"))
    return _folder(source, work / name, 0, {**config, "PostProcess": {"Topk": {"topk": 1, "label_list": labels}}})


def _structure(shared: Path, work: Path, name: str) -> Path:
    shape = [1, 3, _TABLE_SIZE, _TABLE_SIZE]
    steps = [
        {"DecodeImage": {"img_mode": "BGR"}},
        {"TableLabelEncode": {"merge_no_span_structure": True}},
        {"ResizeTableImage": {"max_len": _TABLE_SIZE}},
        {"NormalizeImage": None},
        {"PaddingTableImage": {"size": shape[2:]}},
        {"ToCHWImage": None},
    ]
    config = {
        "Hpi": {"backend_configs": {"paddle_infer": {"trt_dynamic_shapes": {"x": [[1, 3, 32, 32], shape, shape]}}}},
        "PreProcess": {"transform_ops": steps},
        "PostProcess": {"character_dict": _TOKENS},
    }
    return _folder(shared / "faults/models/slanet_ch", work / name, _TABLE_SIZE, config)


def _folder(source: Path, folder: Path, size: int, config: dict[str, Any]) -> Path:
    """A folder as PaddleX downloads it. Seeding takes seconds, so one that is there already keeps its weights."""
    if not (folder / "inference.yml").exists():
        graph_file = write_seeded(source, folder, (1, 3, size, size))
        for file in (graph_file, graph_file.with_suffix(".pdiparams")):
            shutil.move(file, file.with_stem("inference"))
    (folder / "inference.yml").write_text(yaml.safe_dump({**config, "Global": {"model_name": folder.name}}), "utf-8")
    return folder
