"""`trtx list`."""

import json
import textwrap
from collections import Counter
from typing import Annotated

import typer

from trtx._cli.output import columns, say


def list_installed(as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False) -> None:
    """Show the installed packages, and their ops, kernels, fusers and cases."""
    from trtx._cases.files import shipped_cases
    from trtx._plugins.registry import installed

    registry = installed()
    cases = Counter((str(case.origin.file or ""), case.name) for case in shipped_cases(registry))
    if as_json:
        listing = {
            "packages": [vars(package) for package in registry.packages.values()],
            "ops": registry.package_of,
            "kernels": registry.kernel_package_of,
            "fusers": registry.fuser_package_of,
            "devices": list(registry.devices),
            "cases": [{"name": name, "file": file, "combinations": count} for (file, name), count in cases.items()],
        }
        typer.echo(json.dumps(listing, indent=2))
        return
    say(f"Packages ({len(registry.packages)})")
    columns([(p.name, p.version, p.error and f"broken: {p.error}") for p in registry.packages.values()])
    _show_groups("Ops", [(package, op) for op, package in registry.package_of.items()])
    _show_groups("Kernels", [(package, op) for op, package in registry.kernel_package_of.items()])
    _show_groups("Fusers", [(package, name) for name, package in registry.fuser_package_of.items()])
    _show_groups("Cases", [(file or "made in Python", name) for file, name in cases])


def _show_groups(title: str, items: list[tuple[str, str]]) -> None:
    say(f"\n{title} ({len(items)})")
    for group in sorted({group for group, _ in items}):
        names = ", ".join(name for owner, name in items if owner == group)
        say(f"  {group}")
        say(textwrap.indent(textwrap.fill(names, 96, break_on_hyphens=False, break_long_words=False), "    "))
