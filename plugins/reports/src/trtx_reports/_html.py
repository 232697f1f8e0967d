"""One HTML page that needs no other file and runs no script."""

from collections import defaultdict
from importlib.resources import files

import jinja2

from trtx import Result
from trtx.ext import Run
from trtx.tooling import PRECISIONS
from trtx_reports._text import legal


def render_html(run: Run) -> str:
    present = {(result.precision, result.shapes) for result in run.results}
    columns = [(p, shapes) for p in PRECISIONS for shapes in ("static", "dynamic") if (p, shapes) in present]
    matrix: dict[str, dict[str, dict[tuple[str, str], tuple[int, Result]]]] = defaultdict(lambda: defaultdict(dict))
    for number, result in enumerate(run.results):
        matrix[result.file][result.label or result.case][result.precision, result.shapes] = number, result
    numbered = list(enumerate(run.results))
    problems = [(number, result) for number, result in numbered if result.status in ("failed", "error")]
    notes: dict[str, list[int]] = defaultdict(list)
    for number, result in numbered:
        if result.message and result.status in ("passed", "skipped"):
            notes[result.message].append(number)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string((files("trtx_reports") / "report.html.jinja").read_text("utf-8"))
    return legal(template.render(run=run, columns=columns, matrix=matrix, problems=problems, notes=notes))
