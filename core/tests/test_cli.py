import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import trtx
from trtx._cli.main import main
from trtx._cli.session import _cases, _select
from trtx.tooling import run_options

TOYS = """
import atexit, multiprocessing, os, signal, time, warnings
from trtx import converter, hookimpl

def note(text):
    with open("notes.txt", "a") as file:
        print(text, file=file)

def toy(op, convert):
    return converter(op, reference=lambda x: x * 2)(convert)

def spy(net, x):
    note(f"spy {os.getpid()} {net.precision}")
    return x * 2

if multiprocessing.current_process().name != "MainProcess":
    atexit.register(note, "clean exit")

@hookimpl
def trtx_converters():
    return [
        toy("right", lambda net, x: x * 2),
        toy("wrong", lambda net, x: x * 3),
        toy("spy", spy),
        toy("crash", lambda net, x: os.kill(os.getpid(), signal.SIGKILL)),
        toy("hang", lambda net, x: time.sleep(600)),
    ]

@hookimpl
def trtx_devices():
    from trtx.ext import DeviceKind, open_device

    class Pair:
        name = "pair"
        def __init__(self, index):
            note(f"open {index}")
        def __getattr__(self, attribute):
            return getattr(open_device("simulator"), attribute)

    return [DeviceKind("pair", Pair, simulated=True, count=lambda: 2)]

@hookimpl
def trtx_case_result(result):
    note(f"hook {result.case}")

@hookimpl
def trtx_commands():
    def stumble():
        warnings.warn("mind the\\nstep")
        raise KeyError("oops")
    return {"stumble": stumble}
"""


def case(op, name=None, precisions=("fp32",)):
    ops = f'[{{ type = "{op}", inputs.X = "x", outputs.Out = "y" }}]'
    keys = f"name = {json.dumps(name or op)}\nprecisions = {json.dumps(precisions)}"
    return f"[[case]]\n{keys}\ninputs.x.shape = [3]\nops = {ops}\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("cases").mkdir()
    Path("pyproject.toml").write_text('[tool.trtx]\ndevice = "simulator"\n')
    return tmp_path


@pytest.fixture
def command(project):
    """Runs trtx as a process of its own, with a toy plugin and a broken one installed."""
    info = Path("site/toys-1.dist-info")
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: toys\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[trtx]\ntoys.commands = toys\nrubble = no_such_module\n")
    Path("site/toys.py").write_text(TOYS)

    def command(*words, **variables):
        inherited = {key: value for key, value in os.environ.items() if "THREADS" not in key and "TF32" not in key}
        path = os.pathsep.join(filter(None, [str(project / "site"), os.environ.get("PYTHONPATH")]))
        environment = {**inherited, "PYTHONPATH": path, **variables}
        return subprocess.run([sys.executable, "-m", "trtx", *words], env=environment, capture_output=True, text=True)

    return command


@pytest.fixture
def here(project, capsys):
    """Runs trtx in this process."""

    def here(*words):
        with pytest.raises(SystemExit) as exit_:
            main(words)
        return (exit_.value.code, *capsys.readouterr())

    return here


def test_a_failure_is_reported_and_its_command_repeats_it(command):
    name = "[bold]it's $(wrong) 错[/]"
    Path("cases/my file.toml").write_text(case("right", "red\x1b[31m") + case("wrong", name), "utf-8")
    done = command("run", "--json", "out/run.json", "--seed", "5")
    assert done.returncode == 1
    assert "1 passed, 1 failed, 0 error, 0 skipped on simulator" in done.stdout
    assert name in done.stdout
    assert "red\\x1b[31m" in done.stdout
    assert done.stderr.count("Plugin rubble failed to load") == 1
    report = json.loads(Path("out/run.json").read_text())
    assert (report["version"], report["device"]) == (1, "simulator")
    assert report["summary"] == {"passed": 1, "failed": 1, "error": 0, "skipped": 0}
    failure = report["results"][1]
    assert [failure[key] for key in ("case", "status", "engines", "kernels", "fallback_ops")] == [
        name,
        "failed",
        1,
        0,
        0,
    ]
    assert Path("notes.txt").read_text().count("hook") == 2

    assert failure["command"] in done.stdout
    again = command(*shlex.split(failure["command"])[1:], "--json", "again.json", PYTHONIOENCODING="latin-1")
    assert "\\u9519" in again.stdout
    assert json.loads(Path("again.json").read_text())["results"] == [failure]


@pytest.mark.slow
def test_a_crash_and_a_hang_cost_one_result_each(command):
    Path("cases/a.toml").write_text(case("hang") + case("crash") + case("right"))
    done = command("run", "--jobs", "2", "--timeout", "6", "--json", "run.json")
    hang, crash, right = json.loads(Path("run.json").read_text())["results"]
    assert (done.returncode, hang["status"], crash["status"], right["status"]) == (1, "error", "error", "passed")
    assert "Timed out" in hang["message"]
    assert "crashed with signal 9" in crash["message"]


def test_tf32_gets_its_own_worker_and_workers_exit_cleanly(command):
    Path("cases/a.toml").write_text(case("spy", precisions=["tf32", "fp32", "fp16"]))
    assert command("run").returncode == 0
    notes = Path("notes.txt").read_text().splitlines()
    workers = {words[2]: words[1] for words in map(str.split, notes) if words[0] == "spy"}
    assert workers["tf32"] != workers["fp32"] == workers["fp16"]
    assert notes.count("clean exit") == 2


@pytest.mark.slow
def test_jobs_are_spread_over_the_gpus_unless_one_is_named(command):
    Path("cases/a.toml").write_text(case("right") + "matrix.n = [1, 2]")
    for device, opened in (("pair", {"0", "1"}), ("pair:1", {"1"})):
        assert command("run", "--jobs", "2", "--device", device).returncode == 0
        assert {line[5:] for line in Path("notes.txt").read_text().splitlines() if line.startswith("open")} == opened
        Path("notes.txt").unlink()


def test_shards_share_out_the_results(project):
    Path("cases/a.toml").write_text(case("any") + "matrix.n = [1, 2, 3, 4, 5]")
    cases = _cases(run_options(project), None)
    parts = [[trial.id for trial in _select(cases, run_options(project, shard=f"{n}/2"))] for n in (1, 2)]
    assert (len(parts[0]), len(parts[1]), len({*parts[0], *parts[1]})) == (3, 2, 5)


def test_an_unknown_op_is_named_once(here):
    Path("cases/a.toml").write_text(case("no_such_op", precisions=["fp32", "fp16"]).replace('"no_such_op"', '"a"', 1))
    status, out, _ = here("run")
    assert (status, out.count("no_such_op")) == (2, 1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run nowhere", "no case file or folder at nowhere"),
        ("run -k other", "no case matches -k other"),
        ("run --precision fp8", "'fp32', 'tf32', 'fp16' or 'bf16'"),
        ("run --shard 0/2", "I from 1 to N"),
        ("run --device tpu", "the device 'tpu'"),
        ("run --json cases/a.toml", "names a file of cases"),
        ("run --json B.TOML", "names a file of cases"),
        ("run --json out/", "it is a folder"),
        ("run --json r.out --html ./r.out", "Two reports"),
        ("cache empty", "show, clear"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(here, words, message):
    Path("cases/a.toml").write_text(case("any"))
    status, out, err = here(*words.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


@pytest.mark.parametrize("flag", ["--json", "--junit", "--html"])
@pytest.mark.parametrize("name", ["inference.json", "inference.pdiparams", "params", "in.npz", "pom.xml", "index.html"])
def test_a_report_replaces_no_other_kind_of_file(here, flag, name):
    Path("cases/a.toml").write_text(case("any"))
    Path(name).write_text(content := "<html></html>" if name.endswith("ml") else '{"version": 1, "program": {}}')
    status, out, err = here("run", flag, name)
    assert (status, out, Path(name).read_text()) == (2, "", content)
    assert "Cannot write" in err


def test_an_earlier_report_beside_a_model_is_replaced(here):
    Path("cases/a.toml").write_text('[[case]]\nmodel = "."')
    for seed in (1, 2):
        here("run", "--seed", str(seed), "--json", "cases/r.json", "--html", "cases/r.html", "--junit", "cases/r.xml")
        assert json.loads(Path("cases/r.json").read_text())["seed"] == seed


def test_no_tensorrt(command):
    for build in ("tensorrt", "tensorrt_rtx"):
        Path(f"site/{build}.py").write_text("raise ImportError(name=__name__)")
    Path("cases/a.toml").write_text(case("right"))
    for done in (command("run"), command("doctor")):
        assert done.returncode == 2
        assert "pip install tensorrt-rtx" in done.stdout + done.stderr


@pytest.mark.parametrize(
    "files",
    [
        {"tensorrt/__init__.py": 'raise SystemExit("imported")\n__version__ = "8.6.1"'},
        {
            "tensorrt/__init__.py": 'raise SystemExit("imported")',
            "tensorrt-10.3.0.dist-info/METADATA": "Name: tensorrt\nVersion: 10.3.0\n",
        },
        {"tensorrt.py": '__version__ = ".".join("86")'},
        {"tensorrt.py": "raise RuntimeError('no libraries')"},
        {"tensorrt/notes.txt": ""},
    ],
)
def test_an_unsupported_tensorrt_is_passed_over(command, files):
    for name, text in files.items():
        Path("site", name).parent.mkdir(exist_ok=True)
        Path("site", name).write_text(text)
    assert "TensorRT   tensorrt_rtx 1." in command("doctor").stdout


def test_only_unsupported_tensorrts(command):
    Path("site/tensorrt.py").write_text('__version__ = "8.6.1"')
    Path("site/tensorrt_rtx.py").write_text('__version__ = "1.0.0.21"')
    done = command("doctor")
    assert done.returncode == 2
    assert "tensorrt 8.6.1 is too old: trtx needs 10.16 or newer. tensorrt_rtx 1.0.0.21 is too old" in done.stdout


def test_flags_beat_the_environment_which_beats_the_project(project, monkeypatch):
    Path("pyproject.toml").write_text('[tool.trtx]\ndevice = "a"\nprecision = "FP16"\npaths = ["mine"]\nseed = 3')
    monkeypatch.chdir("cases")
    options = run_options(Path.cwd(), seed=0)
    assert (options.device, options.precision, options.paths, options.seed) == ("a", ("fp16",), ("../mine",), 0)
    monkeypatch.setenv("TRTX_DEVICE", "b")
    assert (run_options(project).device, run_options(project, device="c").device) == ("b", "c")
    (project / "pyproject.toml").write_text("[tool.trtx]\njsn = 2")
    with pytest.raises(trtx.TrtxError, match=r"pyproject.toml.*nearest known key is 'json'"):
        run_options(project)


def test_tracebacks_only_with_debug(command, here):
    done = command("stumble")
    assert (done.returncode, done.stderr) == (
        2,
        "warning: mind the step\nerror: KeyError: 'oops' (--debug shows where)\n",
    )
    for words in (["--debug", "run", "nowhere"], ["run", "nowhere", "--debug"]):
        assert "Traceback" in here(*words)[2]


def test_help_imports_nothing_heavy(command):
    Path("site/toys.py").write_text("")
    done = command("--help", PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "doctor" in done.stdout
    assert "typer" in imported
    assert not imported & {"numpy", "pydantic", "tensorrt", "tensorrt_rtx", "rich"}


def test_list_and_doctor_show_plugins(command):
    assert json.loads(command("list", "--json").stdout)["ops"]["right"] == "toys.commands"
    doctor = command("doctor")
    assert doctor.returncode == 0
    assert "rubble failed to load" in doctor.stdout
    assert "--force-reinstall toys" in doctor.stdout


def test_version_and_cache(here):
    assert here("--version")[:2] == (0, f"trtx {trtx.__version__}\n")
    entry = Path(os.environ["TRTX_CACHE_DIR"], "a" * 64 + ".program")
    entry.write_bytes(bytes(1 << 20))
    assert "1.0 MiB" in here("cache")[1]
    assert here("cache", "clear")[0] == 0
    assert not entry.exists()
