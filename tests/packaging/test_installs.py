"""Each way to install trtx, with pip, into a new virtual environment, and used outside the checkout."""

import collections
import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
import venv
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from trtx.ext import installed
from trtx.tooling import shipped_cases

ROOT = Path(__file__).parents[2]
ALONE = ("activations", "sum", "conv", "yolo_box", "split")

pytestmark = pytest.mark.slow


def run(*command, cwd):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


class Environment:
    def __init__(self, folder, *requirements):
        self.folder, self.python = folder, folder / "venv/bin/python"
        venv.create(folder / "venv", symlinks=True)
        self.pip("install", "--no-compile", *requirements)

    def pip(self, *arguments):
        log = self.folder / "pip.log"
        run(sys.executable, "-m", "pip", "--python", self.python, "--log", log, *arguments, cwd=self.folder)
        looked_up = set(re.findall(r"to search for versions of (\S+):", log.read_text("utf-8")))
        assert "numpy" in looked_up, "the log must show what was looked up"
        assert not [name for name in looked_up if name.startswith("trtx")]

    def trtx(self, *arguments):
        return run(self.python.with_name("trtx"), *arguments, cwd=self.folder)

    def listing(self):
        listing = json.loads(self.trtx("list", "--json"))
        assert not [package for package in listing["packages"] if package["error"]]
        return listing

    def passed(self, *arguments):
        """The names of the cases that pass, where none fails."""
        self.trtx("run", "--device", "simulator", "--json", "results.json", *arguments)
        results = json.loads((self.folder / "results.json").read_text("utf-8"))["results"]
        assert all(result["status"] == "passed" or "CUDA kernel" in result["message"] for result in results)
        return {result["case"] for result in results if result["status"] == "passed"}

    def home_of(self, module):
        return Path(run(self.python, "-c", f"import {module}; print({module}.__file__)", cwd=self.folder).strip())

    def files_owned_twice(self):
        (site,) = self.folder.glob("venv/lib/*/site-packages")
        files = [str(file) for one in importlib.metadata.distributions(path=[str(site)]) for file in one.files]
        return [file for file, count in collections.Counter(files).items() if count > 1]

    @contextmanager
    def on_top(self, source, name):
        self.pip("install", source)
        try:
            assert not self.files_owned_twice()
            yield
        finally:
            self.pip("uninstall", "--yes", name)


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A repository of the files as they are now, which has been worked in."""
    folder = tmp_path_factory.mktemp("source") / "trtx"
    unwanted = shutil.ignore_patterns(
        ".git", ".venv", ".tox", ".*_cache", ".hypothesis", "__pycache__", "build", "dist"
    )
    shutil.copytree(ROOT, folder, ignore=unwanted)
    run(sys.executable, "-m", "compileall", "-q", "cases", "core/src", "converters/sum/src", cwd=folder)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "All"]):
        run("git", *command, cwd=folder)
    return folder


def build(source, folder, *flags):
    run(sys.executable, "-m", "build", "--outdir", folder, *flags, source, cwd=folder)
    (wheel,) = folder.glob("*.whl")
    return wheel


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {entry.filename: entry.CRC for entry in archive.infolist() if not entry.filename.endswith("/RECORD")}


@pytest.fixture(scope="module")
def wheel(checkout, tmp_path_factory):
    return build(checkout, tmp_path_factory.mktemp("wheel"), "--wheel")


@pytest.fixture(scope="module")
def bundle(wheel, tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("bundle"), f"{wheel}[rtx]")


@pytest.fixture(scope="module")
def core(checkout, tmp_path_factory):
    return Environment(tmp_path_factory.mktemp("core"), f"{checkout}/core[rtx]", checkout / "plugins/simulator")


def check_whole(environment):
    listing = environment.listing()
    assert listing["ops"] == installed().package_of
    assert listing["kernels"] == installed().kernel_package_of
    assert {case["name"] for case in listing["cases"]} == {case.name for case in shipped_cases()}
    assert all(Path(case["file"]).is_relative_to(environment.folder) for case in listing["cases"] if case["file"])
    assert environment.passed("--shard", "1/50", "--html", "report.html")
    assert not environment.files_owned_twice()
    # The commands of plugins import their dependencies, and read their templates, only when they run.
    environment.trtx("scan", "relu", "--examples", "2", "--device", "simulator")
    environment.trtx("new", "fresh")
    assert (environment.folder / "fresh/.gitignore").is_file()


def test_the_wheel_holds_every_source_file_and_nothing_of_this_machine(wheel, checkout):
    names = set(contents(wheel))
    sources = run("git", "ls-files", "core/src", "converters/*/src/*", "plugins/*/src/*", "cases", cwd=checkout)
    expected = {path.split("src/", 1)[-1] for path in sources.splitlines()}
    packed = {name.removeprefix("_trtx_bundle/") for name in names if ".dist-info/" not in name}
    assert packed == {*expected, "_trtx_bundle.pth"}
    assert not [name for name in names if "__pycache__" in name]
    with zipfile.ZipFile(wheel) as archive:
        assert not [name for name in names if os.fsencode(checkout) in archive.read(name)]


def test_the_source_archive_builds_the_same_wheel(wheel, checkout, tmp_path):
    assert contents(build(checkout, tmp_path)) == contents(wheel)
    assert list(tmp_path.glob("*.tar.gz"))


def test_the_wheel_works(bundle):
    check_whole(bundle)


def test_a_git_install_works(checkout, tmp_path):
    check_whole(Environment(tmp_path, f"trtx[rtx] @ git+{checkout.as_uri()}"))


@pytest.mark.parametrize("name", ALONE)
def test_a_converter_package_passes_its_cases_alone(core, checkout, name):
    package = f"trtx-{name}".replace("_", "-")
    with core.on_top(checkout / "converters" / name, package):
        listing = core.listing()
        assert set(listing["ops"].values()) == {package}
        assert core.passed() == {case["name"] for case in listing["cases"]}


@pytest.mark.parametrize("base", ["core", "bundle"])
def test_a_third_partys_package_works_on_top(base, checkout, request):
    environment = request.getfixturevalue(base)
    with environment.on_top(checkout / "examples/cross-ops", "cross-ops"):
        assert environment.listing()["ops"]["cross"] == "cross_ops"
        assert environment.passed("-k", "cross")


def test_a_first_party_package_shadows_its_bundled_copy(bundle, checkout):
    with bundle.on_top(checkout / "converters/sum", "trtx-sum"):
        assert "_trtx_bundle" not in bundle.home_of("trtx_sum").parts
        (package,) = (package for package in bundle.listing()["packages"] if package["name"].endswith("trtx-sum"))
        assert package["distribution"] == "trtx-sum"
        assert bundle.passed(bundle.home_of("trtx_sum").with_name("cases"))
    assert "_trtx_bundle" in bundle.home_of("trtx_sum").parts
    assert bundle.listing()["ops"]["sum"] == "trtx-sum"
