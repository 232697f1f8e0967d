"""The work of `trtx scan`: spread the ops over workers, and report."""

import hashlib
import json
import re
import shlex
import tempfile
import threading
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from queue import SimpleQueue

import typer
from hypothesis.configuration import set_hypothesis_home_dir

from trtx import Op, TrtxError
from trtx.ext import Workers, installed
from trtx.tooling import write_atomically
from trtx_scan._scan import Options, Report, Scan, tables, to_toml
from trtx_scan._search import DescriptionError
from trtx_scan._traits import FALSE_TRAIT

_TRIAL_SECONDS = 120
_COLORS = {"passed": "green", "failed": "red", "error": "red", "not_scanned": "yellow"}


def chosen_ops(names: Sequence[str]) -> list[str]:
    ops = list(dict.fromkeys(names or installed().converters))
    installed().require(Op(op, {}, {}) for op in ops)
    if not ops:
        raise TrtxError("Nothing was scanned: no installed package offers an op.")
    return ops


def write_all(ops: Sequence[str], options: Options, folder: Path) -> None:
    _check_folder(folder)
    written = 0
    with _no_litter():
        for op in ops:
            try:
                cases = tables(installed().converters[op], options)
            except DescriptionError as error:
                raise TrtxError(f"{op}: {error}") from error
            if cases:
                _write(folder / f"{_stem(op)}-seed{options.seed}.toml", to_toml(cases))
            else:
                _say(f"{op}: no examples. Describe its inputs with examples=.", "yellow")
            written += len(cases)
    if not written:
        raise TrtxError("Nothing was written.")
    _say(f"Wrote {written} cases to {folder}")


def scan_session(ops: Sequence[str], options: Options, device: str, jobs: int, out: Path, to_json: Path | None) -> int:
    """Return the exit status."""
    _check_folder(out)
    if to_json:
        _check_folder(to_json.parent)
    rows = []
    with _no_litter(), ExitStack() as stack:
        workers = [
            stack.enter_context(Workers(device, timeout=_TRIAL_SECONDS, first_gpu=slot))
            for slot in range(min(jobs, len(ops)))
        ]
        opened, tensorrt = workers[0].device, workers[0].tensorrt
        _say(f"Scanning {_count(len(ops), 'op')} on {opened.name} ({opened.description}) with {tensorrt}")
        for report in stack.enter_context(closing(_reports(ops, options, workers))):
            file = _save(report, out)
            _show(report, max(map(len, ops)), file, device if ":" in device else opened.name)
            fields = {key: value for key, value in vars(report).items() if key != "toml"}
            rows.append({**fields, "file": file and str(file)})
    counts = Counter(row["status"] for row in rows)
    summary = {status: counts[status] for status in _COLORS}
    words = ", ".join(f"{count} {status.replace('_', ' ')}" for status, count in summary.items() if count)
    _say(f"{words} on {opened.name}: {_count(sum(row['examples'] for row in rows), 'example')}, seed {options.seed}")
    if to_json:
        head = {"version": 1, "device": opened.name, "tensorrt": tensorrt, "seed": options.seed}
        _write(to_json, json.dumps({**head, "summary": summary, "results": rows}, indent=2) + "\n")
    if counts["not_scanned"] == len(ops):
        raise TrtxError("Nothing was scanned.")
    return 2 if counts["error"] else 1 if counts["failed"] else 0


def _reports(ops: Sequence[str], options: Options, workers: Sequence[Workers]) -> Generator[Report, None, None]:
    """Threads draw the programs, and each has a process to run them, so that a crash is one more failure to shrink."""
    idle: SimpleQueue[Workers] = SimpleQueue()
    for worker in workers:
        idle.put(worker)
    cancelled = threading.Event()

    def one(op: str) -> Report:
        worker = idle.get()
        try:
            return Scan(op, options, installed(), lambda trial: next(worker.run([trial]))).report(cancelled.is_set)
        finally:
            idle.put(worker)

    pool = ThreadPoolExecutor(len(workers))
    try:
        yield from pool.map(one, ops)
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)


def _save(report: Report, out: Path) -> Path | None:
    """The name comes from the content, so no other case is ever overwritten."""
    if not report.toml:
        return None
    file = out / f"{_stem(report.op)}-{hashlib.sha256(report.toml.encode()).hexdigest()[:8]}.toml"
    _write(file, report.toml)
    return file


def _show(report: Report, width: int, file: Path | None, device: str) -> None:
    notes = [_count(report.examples, "example")] if report.examples else []
    notes += [f"{report.discarded} discarded"] if report.examples and report.discarded else []
    notes += ["from its signature"] if report.examples and not report.described else []
    status = report.status.replace("_", " ")
    _say(f"{report.op:{width}}  {status:11}  {', '.join(notes) or report.message}", _COLORS[report.status])
    if file:
        command = shlex.join(["trtx", "run", f"./{file}" if str(file)[0] == "-" else str(file), "--device", device])
        # A case does not check traits, so it would pass.
        hint = f"The example is in {file}" if report.message.startswith(FALSE_TRAIT) else f"Repeat it with: {command}"
        for line in [*report.message.splitlines(), hint]:
            _say(f"    {line}")


@contextmanager
def _no_litter() -> Iterator[None]:
    """Hypothesis would leave a folder of its own in the current one."""
    with tempfile.TemporaryDirectory(prefix="trtx-") as folder:
        set_hypothesis_home_dir(folder)
        try:
            yield
        finally:
            set_hypothesis_home_dir(None)


def _check_folder(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise TrtxError(f"Cannot write into {folder}: {nearest} is a file. Name a folder.")


def _write(file: Path, text: str) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise TrtxError(f"Cannot write {file}: {error.strerror}.") from error
    write_atomically(file, [text.encode()])


def _stem(op: str) -> str:
    return re.sub(r"\W", "_", op)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _say(text: str, color: str | None = None) -> None:
    typer.secho("".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text), fg=color)
