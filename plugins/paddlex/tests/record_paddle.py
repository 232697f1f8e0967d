"""Writes paddle.json, which holds what Paddle gives for the pages of the tests. `tox -e paddlex-record` runs it.

Usage: record_paddle.py SHARED
"""

import json
import sys
import tempfile
from pathlib import Path

from ocr_pages import model_arguments, read_page, render_page
from paddleocr import PaddleOCR, PPStructureV3
from table_models import read_tables, structure_arguments

PAGES = [(240, 330, 100), (120, 200, 105), (180, 520, 102)]
"""Height, width and seed."""
# Paddle 3 cannot translate PP-YOLO's old file to its new IR.
PADDLE = {"engine": "paddle_static", "engine_config": {"run_mode": "paddle", "enable_new_ir": False}}

with tempfile.TemporaryDirectory() as scratch:
    shared, work = Path(sys.argv[1]), Path(scratch)
    ocr = PaddleOCR(**PADDLE, textline_orientation_batch_size=1, **model_arguments(shared, work))
    structure = PPStructureV3(**PADDLE, **structure_arguments(shared, work))
    records = [{"page": page, "lines": read_page(ocr, render_page(*page))} for page in PAGES]
    records[0]["tables"] = read_tables(structure, render_page(*PAGES[0]))
Path(__file__).with_name("paddle.json").write_text("[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n", "utf-8")
