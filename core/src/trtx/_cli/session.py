"""The work of `trtx run`: choose the trials, run them, and report."""

from pathlib import Path

from trtx._cases.files import read_cases, shipped_cases
from trtx._cases.options import Options
from trtx._cases.trial import Trial, matching, trials_of
from trtx._cases.workers import Workers
from trtx._cli.output import complain, say, warn_of_broken
from trtx._cli.reports import reports_of
from trtx._cli.summary import progress, show_summary, where
from trtx._errors import TrtxError
from trtx._plugins.discovery import describe
from trtx._plugins.registry import Registry, installed
from trtx._records.case import Case
from trtx._records.result import Result, Run
from trtx._store.atomic import write_atomically


def run_session(options: Options) -> int:
    """Return the exit status."""
    registry = installed()
    warn_of_broken(registry.broken)
    cases = _cases(options, registry)
    trials = _select(cases, options)
    reports = reports_of(options, registry)
    results = {}
    with Workers(options.device, jobs=options.jobs, seed=options.seed, timeout=options.timeout) as workers:
        device = workers.device
        say(f"Running on {where(device.name, device.description)} with {workers.tensorrt}")
        with progress(len(trials)) as advance:
            for result in workers.run(trials):
                results[result.id] = result
                advance(result)
                _announce(result, registry)
    ordered = [results[trial.id] for trial in trials]
    run = Run(device.name, device.description, device.simulated, workers.tensorrt, options.seed, ordered)
    show_summary(run)
    for path, render in reports.items():
        write_atomically(path, [render(run).encode(errors="backslashreplace")])
    if run.summary["skipped"] == len(ordered):
        raise TrtxError("Nothing ran: every result was skipped.")
    return run.exit_status


def _cases(options: Options, registry: Registry) -> list[Case]:
    paths = options.paths or (["cases"] if Path("cases").is_dir() else [])
    cases = read_cases(*paths) if paths else shipped_cases(registry)
    if not cases:
        lack = f"there is no [[case]] in {', '.join(paths)}" if paths else "no ./cases, and no package offers any"
        raise TrtxError(f"Nothing ran: {lack}.")
    return cases


def _select(cases: list[Case], options: Options) -> list[Trial]:
    index, count = options.shard
    trials = matching(trials_of(cases, options.precision, options.shapes), options.k)[index - 1 :: count]
    if not trials:
        filters = {"-k": options.k, "--precision": options.precision, "--shapes": options.shapes}
        given = [f"{flag} {value}" for flag, values in filters.items() for value in values]
        shard = [f"--shard {index}/{count}"] * (count > 1)
        raise TrtxError(
            f"Nothing ran: no case matches {' '.join(given + shard)}. `trtx list` shows the installed ones."
        )
    return trials


def _announce(result: Result, registry: Registry) -> None:
    def report(package: str, error: BaseException) -> None:
        complain("warning", f"The trtx_case_result of plugin {package} failed on {result.id}: {describe(error)}")

    registry.manager.call("trtx_case_result", report, result=result)
