"""The shapes that a model's own files ask for."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from trtx._program.settings import Range


@dataclass(frozen=True)
class DeclaredShapes:
    """What a file beside a model says about its inputs.

    Attributes:
        file: The file that says it.
        ranges: By the names of the graph's inputs. An input for which nothing could be used is absent.
        notes: A sentence for each thing in the file that was not used as it stands.
    """

    file: Path
    ranges: Mapping[str, Range]
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        listed = ", ".join(f"{name}={range_}" for name, range_ in self.ranges.items())
        return f"Taking shapes from {self.file}: {listed}"
