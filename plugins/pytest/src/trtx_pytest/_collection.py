"""Case files as collectors, and their results as tests."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from trtx import Result, TrtxError
from trtx.ext import Trial, Workers, read_cases, trials_of
from trtx.tooling import case_files, run_options

# As tags these are only words, and must not change how pytest treats a test.
_PYTEST_MARKERS = {"skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings"}


class Collection:
    def __init__(self, config: pytest.Config, paths: list[Path]) -> None:
        flags = {"device": config.getoption("trtx_device"), "seed": config.getoption("trtx_seed")}
        try:
            self.options = run_options(config.rootpath, **flags)
            self._files = {file.resolve() for path in paths for file in case_files(path)}
        except TrtxError as error:
            raise pytest.UsageError(str(error)) from error
        self._everything = config.getoption("trtx")
        self._workers: dict[bool, Workers] = {}
        config.addinivalue_line("markers", "trtx: a result of a trtx case")
        if config.args_source is pytest.Config.ArgsSource.TESTPATHS:  # the cases need not be listed there too
            searched = [config.rootpath / argument for argument in config.args]
            config.args += [str(path) for path in paths if not any(map(path.is_relative_to, searched))]

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> "CaseFile | None":
        any_toml = self._everything and file_path.suffix == ".toml" and file_path.name != "pyproject.toml"
        if file_path.resolve() in self._files or (any_toml and not file_path.name.startswith(".")):
            return CaseFile.from_parent(parent, path=file_path, collection=self)
        return None

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        # From the reports, because under pytest-xdist this process has opened no device.
        reports = [report for reports in terminalreporter.stats.values() for report in reports]
        properties = [pair for report in reports for pair in getattr(report, "user_properties", ())]
        if devices := sorted({value for key, value in properties if key == "trtx_device"}):
            terminalreporter.write_line(f"trtx cases ran on: {', '.join(devices)}")

    def pytest_unconfigure(self) -> None:
        for workers in self._workers.values():
            workers.close()

    def run(self, trial: Trial) -> Result:
        tf32 = trial.precision == "tf32"  # a process for each kind, rather than a new one at every change
        if tf32 not in self._workers:
            number = int(re.sub(r"\D", "", os.environ.get("PYTEST_XDIST_WORKER", "")) or 0)
            options = self.options
            self._workers[tf32] = Workers(options.device, seed=options.seed, timeout=options.timeout, first_gpu=number)
        (result,) = self._workers[tf32].run([trial])
        return result


class CaseFile(pytest.File):
    def __init__(self, *, collection: Collection, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._collection = collection

    def collect(self) -> Iterator["CaseTest"]:
        try:
            cases = read_cases(self.path)
        except TrtxError as error:
            raise self.CollectError(str(error)) from error
        options = self._collection.options
        for trial in trials_of(cases, options.precision, options.shapes):
            name = re.sub(r"[\x00-\x1f]", lambda match: ascii(match[0])[1:-1], trial.id)
            test = CaseTest.from_parent(self, name=name, trial=trial, collection=self._collection)
            test.extra_keyword_matches.update(trial.case.tags)
            for word in ("trtx", trial.precision, trial.shapes, *trial.case.tags):
                marker = re.sub(r"\W", "_", word).lstrip("_")
                if marker and marker not in _PYTEST_MARKERS:
                    if not any(re.split(r"[:(]", line)[0] == marker for line in self.config.getini("markers")):
                        self.config.addinivalue_line("markers", f"{marker}: trtx cases of this kind")
                    test.add_marker(marker)
            yield test


class CaseTest(pytest.Item):
    def __init__(self, *, trial: Trial, collection: Collection, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._trial, self._collection = trial, collection

    def runtest(self) -> None:
        result = self._collection.run(self._trial)
        self.user_properties.append(("trtx_device", result.device))
        if result.status == "skipped":
            raise pytest.skip.Exception(result.message, _use_item_location=True)
        if result.status != "passed":
            pytest.fail(f"{result.message}\nRepeat it: {result.command}", pytrace=False)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        return str(excinfo.value) if isinstance(excinfo.value, TrtxError) else super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"case {self.name}"
