"""The `trtx` command. Commands import what is heavy when they run, so that `--help` is quick."""

import io
import logging
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Annotated, NoReturn

import typer

import trtx
from trtx._cli.cache import cache
from trtx._cli.doctor import doctor
from trtx._cli.listing import list_installed
from trtx._cli.output import complain, say, warn_of_broken
from trtx._cli.run import run
from trtx._errors import TrtxError
from trtx._memory import needing_memory
from trtx._plugins.discovery import Package, Plugins, describe
from trtx._plugins.markers import hookimpl

_CORE = "trtx"


class _OwnCommands:
    @hookimpl
    def trtx_commands(self) -> dict[str, Callable[..., None]]:
        return {"run": run, "list": list_installed, "doctor": doctor, "cache": cache}


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    words = list(sys.argv[1:] if arguments is None else arguments)
    end = words.index("--") if "--" in words else len(words)
    debug = "--debug" in words[:end]  # taken out here, so that every plugin's command accepts it too
    words[:end] = [word for word in words[:end] if word != "--debug"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if debug:
        logging.getLogger("trtx.cases").setLevel(logging.DEBUG)
    try:
        with warnings.catch_warnings():
            if not debug:
                warnings.showwarning = lambda message, *_, **__: complain("warning", " ".join(str(message).split()))
            try:
                with needing_memory("running the command"):
                    _application()(words, prog_name="trtx")
            finally:
                _warn_of_broken_plugins()
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if debug:
            sys.excepthook(type(error), error, error.__traceback__)
        hint = "" if debug or isinstance(error, TrtxError) else " (--debug shows where)"
        complain("error", describe(error) + hint)
        sys.exit(2)
    sys.exit(0)


def _warn_of_broken_plugins() -> None:
    """Whichever command ran, if it loaded the plugins."""
    registry = sys.modules.get("trtx._plugins.registry")
    if registry and registry.installed.cache_info().currsize:
        warn_of_broken(registry.installed().broken)


def _application() -> typer.Typer:
    application = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    application.callback()(_top)
    plugins = Plugins({_CORE: _OwnCommands()}, only_commands=True)
    offers = plugins.offers("trtx_commands", tuple)
    warn_of_broken(plugins.packages.values())
    owners: dict[str, str] = {}
    for package, (name, command) in sorted(offers, key=lambda offer: offer[0] != _CORE):
        try:
            if name in owners:
                raise TrtxError(f"{owners[name]} already has the command {name!r}")
            alone = typer.Typer(add_completion=False)
            alone.command(name)(command)
            typer.main.get_command(alone)  # a signature that Typer refuses would take every command down
            application.command(name)(command)
            owners[name] = package
        except Exception as error:
            warn_of_broken([Package(package, error=describe(error))])
    return application


def _show_version(asked: bool) -> None:
    if asked:
        say(f"trtx {trtx.__version__}")
        raise typer.Exit


def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show tracebacks. It can also follow a command.")] = False,
) -> None:
    """Turn PaddlePaddle inference graphs into TensorRT engines, and prove that they compute the right thing."""
