"""Rendered pages, and PaddleOCR's pipeline on the models with trained weights in the shared folder."""

import os
import shutil
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from trtx import Array

os.environ["PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK"] = "True"  # every model is local, so PaddleX need ask no host

_WORDS = ["Invoice", "Total", "Amount", "Customer", "Number", "Delivery", "Paid", "Order", "2041", "375", "Street"]
_FONT, _MARGIN, _LINE_HEIGHT = cv2.FONT_HERSHEY_SIMPLEX, 16, 56
_MODELS = {
    "text_detection": ("PP-OCRv3_mobile_det", "ppocrv3_det", "paddleocr/det.yml"),
    "textline_orientation": (
        "PP-LCNet_x0_25_textline_ori",
        "pplcnet_textline_ori",
        "models/pplcnet_textline_ori/inference.yml",
    ),
    "text_recognition": ("en_PP-OCRv3_mobile_rec", "crnn_en", "paddleocr/rec.yml"),
}
"""For each of PaddleOCR's steps: PaddleX's name of the model, its folder and its yml."""


def render_page(height: int, width: int, seed: int) -> Array:
    """Lines of random words and lengths. Every fourth is upside down."""
    rng, page = np.random.default_rng(seed), np.full((height, width, 3), 255, np.uint8)
    for number, top in enumerate(range(0, height - _LINE_HEIGHT + 1, _LINE_HEIGHT)):
        words, scale = list(rng.choice(_WORDS, rng.integers(1, 9))), rng.uniform(0.7, 1.0)
        while cv2.getTextSize(" ".join(words), _FONT, scale, 2)[0][0] > width - 2 * _MARGIN:
            words.pop()
        line = page[top : top + _LINE_HEIGHT]
        cv2.putText(line, " ".join(words), (_MARGIN, 38), _FONT, scale, (0, 0, 0), 2, cv2.LINE_AA)
        if number % 4 == 3:
            line[:] = line[::-1, ::-1].copy()
    return page


def model_arguments(shared: Path, work: Path) -> dict[str, Any]:
    """Keywords for `PaddleOCR`. The models are copied into `work`, each with its yml as PaddleX wants it."""
    arguments: dict[str, Any] = {"use_doc_orientation_classify": False, "use_doc_unwarping": False}
    for step, (name, source, yml) in _MODELS.items():
        folder = work / source
        folder.mkdir(parents=True, exist_ok=True)
        for file in (shared / "models" / source).glob("inference.*"):
            shutil.copyfile(file, folder / file.name)
        shutil.copyfile(shared / yml, folder / "inference.yml")
        arguments |= {f"{step}_model_name": name, f"{step}_model_dir": str(folder)}
    return arguments


def read_page(ocr: Any, page: Array) -> list[dict[str, Any]]:
    """Each line's text, its corners, and whether it was turned."""
    (result,) = ocr.predict(page)
    lines = zip(result["rec_texts"], result["rec_polys"], result["textline_orientation_angles"], strict=True)
    return [{"text": text, "box": box.tolist(), "turned": bool(turned)} for text, box, turned in lines]
