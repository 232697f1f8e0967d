"""Wrappers, the order of calls, and hooks that packages add."""

import sys
from types import SimpleNamespace

import pytest

import trtx
from trtx import TrtxError, hookimpl
from trtx._cli.main import main
from trtx.ext import Registry, installed

SPECIFIES = """
import sys
from trtx import hookimpl
from trtx.ext import hookspec

@hookspec
def trtx_colours(): ...

@hookspec(firstresult=True)
def trtx_mix(first, second): ...

@hookimpl
def trtx_hookspecs():
    return [sys.modules[__name__]]
"""
HOOK = "import trtx\n@trtx.hookimpl\ndef "


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs modules, given by their source, each under the entry point of its name."""
    installed()  # made before these are on the path
    modules = []

    def install(sources):
        (info := tmp_path / "toys-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: toys\nVersion: 1\n")
        modules.extend(name.replace(".", "_") for name in sources)
        points = [f"{name} = {module}" for name, module in zip(sources, modules, strict=True)]
        (info / "entry_points.txt").write_text("\n".join(["[trtx]", *points]))
        for module, source in zip(modules, sources.values(), strict=True):
            (tmp_path / f"{module}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)

    yield install
    for module in modules:
        sys.modules.pop(module, None)


def having(hook, function, **options):
    return SimpleNamespace(**{hook: hookimpl(**options)(function)})


def wrapping(hook, change, style):
    def wrapper():
        return change((yield))

    def hookwrapper():
        outcome = yield
        outcome.force_result(change(outcome.get_result()))

    return having(hook, {"wrapper": wrapper, "hookwrapper": hookwrapper}[style], **{style: True})


def doubling(op):
    return trtx.converter(op, reference=lambda x: x * 2)(lambda net, x: x * 2)


@pytest.mark.parametrize("style", ["wrapper", "hookwrapper"])
def test_a_wrapper_adds_drops_and_replaces_offers(chain, simulated, style):
    def change(results):
        kept = [[one for one in result if one.op not in ("relu", "tanh")] for result in results]
        return [*kept, [doubling("relu"), doubling("toy")]]

    registry = Registry({"mine": wrapping("trtx_converters", change, style)})
    expected = {**installed().package_of, "relu": "mine", "toy": "mine"}
    del expected["tanh"]
    assert (registry.package_of, registry.broken) == (expected, [])
    assert trtx.compile(chain("relu", "toy"), registry=registry).run({"x": [-1.0, 0, 1]})["y"].tolist() == [-4, 0, 4]


def test_offers_by_name_keep_their_packages_through_two_wrappers(plugin):
    def swap(results):
        return [{**result, "b": ascii} if "b" in result else result for result in results]

    registry = Registry(
        {
            "outer": wrapping("trtx_reports", lambda results: [*results, {"c": repr}], "wrapper"),
            "inner": wrapping("trtx_reports", swap, "hookwrapper"),
            "plain": plugin(reports={"a": str, "b": str}),
        }
    )
    expected = [("plain", ("a", str)), ("inner", ("b", ascii)), ("outer", ("c", repr))]
    assert registry.offers("trtx_reports")[-3:] == expected


def fails_at_once():
    raise KeyError("early")
    yield


def spoils_and_fails():
    for result in (yield):
        result.clear()
    raise KeyError("late")


def never_yields():
    yield from ()


def yields_twice():
    yield
    yield


def forgets_to_return():
    yield


def adds_rubbish():
    return [*(yield), [1]]


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (fails_at_once, "KeyError: 'early'"),
        (spoils_and_fails, "KeyError: 'late'"),
        (never_yields, "does not yield"),
        (yields_twice, "yields twice"),
        (forgets_to_return, "returned None and not the list of results"),
        (adds_rubbish, "1, which is no Converter"),
    ],
)
def test_a_broken_wrapper_is_named_and_changes_nothing(function, words):
    registry = Registry({"mine": having("trtx_converters", function, wrapper=True)})
    assert [package.name for package in registry.broken] == ["mine"]
    assert words in registry.packages["mine"].error
    assert registry.package_of == installed().package_of


def test_a_wrapper_is_not_blamed_for_a_broken_implementation(plugin):
    wrapper = wrapping("trtx_converters", lambda results: [[c for c in one if c.op] for one in results], "wrapper")
    registry = Registry({"wrapper": wrapper, "rubble": plugin(converters=[1])})
    assert [package.name for package in registry.broken] == ["rubble"]


def test_offers_come_in_the_order_of_the_calls():
    options = {"last": {"trylast": True}, "one": {}, "two": {}, "first": {"tryfirst": True}}
    registry = Registry({name: having("trtx_cases", lambda: ["a"], **given) for name, given in options.items()})
    packages = [package for package, _ in registry.offers("trtx_cases")]
    assert [packages[0], *packages[-3:]] == ["first", "one", "two", "last"]


def test_a_loader_may_refuse_a_model_but_its_own_fault_stops_no_other(chain, tmp_path):
    def load(path):
        if path.name == "bad":
            raise TrtxError("This model is bad.")
        return chain("relu")

    def watch(path):
        try:
            return (yield)
        except TrtxError as error:
            raise TrtxError(f"{error} So says the wrapper.") from error

    registry = Registry(
        {
            "rubble": having("trtx_load", lambda: 1 / 0),
            "sound": having("trtx_load", load),
            "watcher": having("trtx_load", watch, wrapper=True),
            "spoiler": having("trtx_load", yields_twice, hookwrapper=True),
        }
    )
    assert trtx.load(tmp_path / "good", registry=registry).ops[0].type == "relu"
    with pytest.raises(TrtxError, match=r"^This model is bad. So says the wrapper.$"):
        trtx.load(tmp_path / "bad", registry=registry)
    assert [package.name for package in registry.broken] == ["rubble", "spoiler"]


def test_every_listener_hears_of_a_result_whichever_fails():
    heard, failed = [], []
    listeners = {"rubble": lambda: 1 / 0, "sound": lambda result: heard.append(result)}
    registry = Registry({name: having("trtx_case_result", function) for name, function in listeners.items()})
    registry.manager.call("trtx_case_result", lambda package, _: failed.append(package), result=7)
    assert (heard, failed) == ([7], ["rubble"])


@pytest.mark.parametrize("specifier", ["a_specifier", "z_specifier"])
def test_a_package_adds_hooks_whatever_the_order_of_loading(install, specifier):
    install(
        {
            specifier: SPECIFIES,
            "painter": f"{HOOK}trtx_colours(): return ['red']\n{HOOK}trtx_mix(first, second): return first + second",
            "misspelt": HOOK + "trtx_colors(): pass",
            "mistaken": HOOK + "trtx_mix(third): pass",
        }
    )
    registry = Registry()
    assert registry.offers("trtx_colours") == [("painter", "red")]
    assert registry.manager.call("trtx_mix", first=1, second=2) == 3
    assert [package.name for package in registry.broken] == ["misspelt", "mistaken"]
    assert "unknown hook trtx_colors. Did you mean 'trtx_colours'?" in registry.failures


def test_an_optional_hook_needs_no_specification(plugin):
    mine = plugin(converters=[doubling("toy")])
    mine.trtx_colours = hookimpl(optionalhook=True)(lambda: ["red"])
    registry = Registry({"mine": mine})
    assert (registry.package_of["toy"], registry.broken) == ("mine", [])


def test_a_hook_is_specified_once(install):
    install({"one": SPECIFIES, "two": SPECIFIES})
    assert [package.name for package in Registry().broken] == ["two"]


@pytest.mark.parametrize(("command", "status", "words"), [("hello", 0, "hi"), ("list", 0, "mine"), ("cache", 2, "")])
def test_a_wrapper_adds_drops_and_replaces_commands(install, capsys, command, status, words):
    source = """
import trtx

@trtx.hookimpl(wrapper=True)
def trtx_commands():
    kept = [{name: one for name, one in result.items() if name not in ("cache", "list")} for result in (yield)]
    return [*kept, {"hello": lambda: print("hi"), "list": lambda: print("mine")}]
"""
    install({"mine.commands": source})
    with pytest.raises(SystemExit, match=str(status)):
        main([command])
    captured = capsys.readouterr()
    assert captured.out.strip() == words
    assert "warning" not in captured.err
