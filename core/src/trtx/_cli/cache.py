"""`trtx cache`."""

from typing import Annotated

import typer

from trtx._cli.output import say


def cache(
    action: Annotated[str, typer.Argument(metavar="[show|clear]", show_default=False)] = "show",
    clear: Annotated[bool, typer.Option("--clear", help="The same as `clear`.")] = False,
) -> None:
    """Show the engine cache, or clear it."""
    from trtx._program.settings import one_of
    from trtx._store.cache import Cache

    action, store = one_of("action", action, ("show", "clear")), Cache()
    entries = store.entries()
    held = f"{len(entries)} entries, {sum(status.st_size for _, status in entries) / 2**20:,.1f} MiB"
    if clear or action == "clear":
        store.clear()
        say(f"Removed {held}, from {store.folder}")
    else:
        say(f"Folder  {store.folder} (set TRTX_CACHE_DIR to move it)")
        say(f"Holds   {held}")
        say(f"Limit   {store.limit / 2**20:,.1f} MiB (set TRTX_CACHE_SIZE to change it)")
