"""The errors that trtx raises on purpose."""

import difflib
from collections.abc import Iterable
from itertools import islice


class TrtxError(Exception):
    """Bad input or set-up. The message names the cause and, where there is one, the remedy."""


class Unsupported(TrtxError):  # the name is public contract
    """Raised by a converter or kernel to decline an op, which then falls back."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that offers a known word of which this may be a misspelling, or nothing."""
    # Matching is quadratic in a word's length, and a file can hold any number of names of any length.
    word, candidates = str(word)[:100], list(islice(known, 5000))
    nearest = [one for one in difflib.get_close_matches(word, candidates) if _is_misspelling(word, one)]
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def _is_misspelling(word: str, known: str) -> bool:
    """It has a slip or two, its letters in another order, or no version at its end, as `top_k` for `top_k_v2`."""
    is_close = difflib.SequenceMatcher(None, word.lower(), known.lower()).ratio() >= 0.8
    return is_close or sorted(word) == sorted(known) or word == known.rstrip("0123456789").removesuffix("_v")
