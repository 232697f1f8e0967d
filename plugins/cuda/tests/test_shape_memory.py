from types import SimpleNamespace

import pytest

from trtx_cuda.shape_memory import ShapeMemory


@pytest.fixture
def forgettings(monkeypatch):
    """How often a model forgets its shapes, in a process that keeps what is freed and uses it again."""

    def count(shapes, mib_each):
        process = SimpleNamespace(rss=0)
        monkeypatch.setattr("psutil.Process", lambda: SimpleNamespace(memory_info=lambda: process))
        monkeypatch.setenv("TRTX_SHAPE_MEMORY", "100MiB")
        memory, met, times = ShapeMemory(), set(), 0
        for shape in shapes:
            if memory.full:
                memory.clear()
                met, times = set(), times + 1
            if shape not in met:
                with memory.new_shape():
                    met.add(shape)
                    process.rss = max(process.rss, len(met) * mib_each << 20)
        return times, process.rss >> 20

    return count


def test_memory_levels_off_although_it_grows_only_once(forgettings):
    assert forgettings(range(1000), mib_each=2) == (19, 104)


@pytest.mark.parametrize(("shapes", "mib_each"), [(1, 500), (16, 50), (51, 2), (1000, 0)])
def test_shapes_that_fit_or_are_few_are_never_forgotten(forgettings, shapes, mib_each):
    assert forgettings([*range(shapes)] * 5, mib_each)[0] == 0
