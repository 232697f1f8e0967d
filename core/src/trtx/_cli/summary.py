"""What `trtx run` shows while it runs, and at its end."""

import itertools
import sys
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from trtx._cli.output import say
from trtx._records.result import Result, Run


def where(device: str, description: str) -> str:
    return device if description == device else f"{device} ({description})"


@contextmanager
def progress(total: int) -> Iterator[Callable[[Result], None]]:
    """A bar on a terminal, and in a log a line for each result."""
    done = itertools.count(1)

    def line(result: Result) -> None:
        say(f"[{next(done):>{len(str(total))}}/{total}] {result.status:<7} {result.id}")

    if not sys.stdout.isatty():
        yield line
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    counts: Counter[str] = Counter()
    with Progress(BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}"), transient=True) as bar:
        task = bar.add_task("", total=total)

        def advance(result: Result) -> None:
            counts[result.status] += 1
            bar.update(task, advance=1, description=", ".join(f"{count} {status}" for status, count in counts.items()))

        yield advance


def show_summary(run: Run) -> None:
    """Each failure, then the notes, then the counts. Results that share a message show it once."""
    problems = defaultdict(list)
    notes: Counter[tuple[str, str]] = Counter()
    for result in run.results:
        if result.status in ("failed", "error"):
            problems[result.status, result.file, result.case, result.message].append(result)
        elif result.message:
            notes[result.status, result.message] += 1
    for first, *others in problems.values():
        say()
        say(f"{first.status.upper()} {first.id}{f', in {first.file}' if first.file else ''}", "red")
        say(textwrap.indent(first.message, "  "))
        if not first.bad_input:
            say(f"  Repeat it: {first.command}")
        if others:
            more = f", and {len(others) - 5} more" if len(others) > 5 else ""
            say(f"  The same in: {', '.join(other.id for other in others[:5])}{more}")
    say()
    for (status, message), count in notes.items():
        say(f"{count} {status}: {message}", "yellow")
    counts = ", ".join(f"{count} {status}" for status, count in run.summary.items())
    say(f"{counts} on {where(run.device, run.description)} with {run.tensorrt}", "red" if run.exit_status else "green")
