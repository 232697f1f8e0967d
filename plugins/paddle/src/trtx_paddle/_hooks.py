"""The hook that this plugin adds."""

# mypy: disable-error-code="empty-body"

from collections.abc import Mapping

from trtx.ext import hookspec


@hookspec
def trtx_paddle_spellings() -> Mapping[str, str]:
    """Return the spellings of the package's ops, by their names in Paddle 3's JSON files."""
