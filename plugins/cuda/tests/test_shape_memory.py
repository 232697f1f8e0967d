"""The budget for what TensorRT-RTX keeps for each shape. A pretended engine keeps 50 MiB."""

from types import SimpleNamespace

import numpy as np
import pytest

import trtx
from trtx_cuda import host_memory
from trtx_cuda.shape_memory import Budget


def meet(run, sizes):
    for size in sizes:
        assert len(run(x=np.ones(size))["y"]) == size


@pytest.fixture
def load(machine, monkeypatch):
    """Loads that many engines, with an op on the host between each two."""
    monkeypatch.setenv("TRTX_SHAPE_MEMORY", "100MiB")

    def load(engines=1):
        names = ["x", *(f"t{at}" for at in range(2 * engines - 2)), "y"]
        kinds = ["engine", "negated"] * engines
        return machine.load(*(f"{y} = {kind} {x}" for kind, x, y in zip(kinds, names, names[1:], strict=False)))

    return load


@pytest.mark.parametrize(("engines", "sizes"), [(1, 16), (2, 16), (6, 3), (17, 1)])
def test_few_shapes_are_kept_however_many_engines_meet_them(load, machine, monkeypatch, engines, sizes):
    monkeypatch.setattr("trtx_cuda.shape_memory.allowed_bytes", lambda: 64 << 30)
    meet(load(engines), [*range(1, sizes + 1)] * 3)
    assert machine.contexts == engines


@pytest.mark.parametrize("engines", [1, 3])
def test_many_shapes_are_forgotten(load, machine, monkeypatch, engines):
    monkeypatch.setattr("trtx_cuda.shape_memory.allowed_bytes", lambda: 64 << 30)
    meet(load(engines), range(1, 41))
    assert machine.contexts == 3 * engines


def test_models_share_one_budget_and_the_one_that_holds_most_forgets_even_if_idle(machine, monkeypatch):
    monkeypatch.setattr("trtx_cuda.shape_memory.allowed_bytes", lambda: 64 << 30)
    idle, busy = machine.load(), machine.load()
    meet(idle, range(1, 16))
    meet(busy, [*range(1, 11)] * 2)
    assert machine.contexts == 2
    meet(idle, [1])
    assert machine.contexts == 3


def test_a_closed_model_gives_back_its_share(machine, monkeypatch):
    monkeypatch.setattr("trtx_cuda.shape_memory.allowed_bytes", lambda: 64 << 30)
    for _ in range(3):
        meet(run := machine.load(), range(1, 20))
        run.executable.close()
    assert machine.contexts == 3


def test_even_few_shapes_stay_within_half_of_a_containers_limit(machine, monkeypatch):
    monkeypatch.setattr("trtx_cuda.shape_memory.allowed_bytes", lambda: 400 << 20)
    meet(machine.load(), range(1, 12))
    assert machine.contexts == 3


def test_a_failure_while_forgetting_leaves_the_model_usable(load, machine):
    run = load()
    meet(run, range(1, 18))
    machine.config.create_runtime_cache.side_effect = MemoryError
    with pytest.raises(MemoryError):
        meet(run, [30])
    machine.config.create_runtime_cache.side_effect = None
    meet(run, [30])


def test_an_unreadable_limit_is_named(load, monkeypatch):
    monkeypatch.setenv("TRTX_SHAPE_MEMORY", "lots")
    with pytest.raises(trtx.TrtxError, match="'lots' of TRTX_SHAPE_MEMORY"):
        load()


class Model:
    """It lives in a process that keeps what is freed, and uses it again."""

    def __init__(self, monkeypatch, shapes, mib_each):
        self.rss, self.met, self.forgettings, budget = 0, set(), 0, Budget()
        monkeypatch.setattr("psutil.Process", lambda: SimpleNamespace(memory_info=lambda: self))
        monkeypatch.setenv("TRTX_SHAPE_MEMORY", "100MiB")
        self.account = budget.open(self.forget)
        for shape in shapes:
            budget.settle()
            if shape not in self.met:
                with self.account.new_shape():
                    self.met.add(shape)
                    self.rss = max(self.rss, len(self.met) * mib_each << 20)

    def forget(self):
        self.met, self.forgettings = set(), self.forgettings + 1
        self.account.clear()
        return True


def test_memory_levels_off_although_it_grows_only_once(monkeypatch):
    model = Model(monkeypatch, range(1000), mib_each=2)
    assert (model.forgettings, model.rss >> 20) == (19, 102)


@pytest.mark.parametrize(("shapes", "mib_each"), [(1, 500), (16, 10), (50, 2), (1000, 0)])
def test_shapes_that_fit_or_are_few_are_never_forgotten(monkeypatch, shapes, mib_each):
    assert Model(monkeypatch, [*range(shapes)] * 5, mib_each).forgettings == 0


@pytest.mark.parametrize(
    ("group", "root", "kind", "files", "limit"),
    [
        ("0::/a/b", "/", "cgroup2", {"a/b/memory.max": "max", "a/memory.max": 3000}, 3000),
        ("0::/", "/", "cgroup2", {"memory.max": 5000, "memory.high": 4000}, 4000),
        ("0::/a", "/", "cgroup2", {"a/memory.max": "max", "b/memory.max": 1}, 9000),
        ("4:cpu,memory:/a", "/", "cgroup", {"a/memory.limit_in_bytes": 2000, "memory.limit_in_bytes": 2**63}, 2000),
        ("4:memory:/docker/id", "/docker/id", "cgroup", {"memory.limit_in_bytes": 1000}, 1000),
        ("4:memory:/elsewhere", "/docker/id", "cgroup", {"memory.limit_in_bytes": 1000}, 1000),
    ],
)
def test_the_tightest_limit_of_the_cgroups_is_found(tmp_path, monkeypatch, group, root, kind, files, limit):
    mounts = f"1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:3 {root} {tmp_path}/fs rw shared:9 - {kind} none rw"
    files = {f"fs/{name}": text for name, text in files.items()} | {
        "cgroup": f"9:pids:/b\n{group}",
        "mountinfo": mounts,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(host_memory, "_PROCESS", tmp_path)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=9000))
    assert host_memory.allowed_bytes() == limit
