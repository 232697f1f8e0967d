"""results.json, which is written anew with every figure, so that a run that is cut off loses nothing."""

import json
import threading
from collections.abc import Collection
from pathlib import Path

from isolation import Figures

from trtx.tooling import write_atomically


class Results:
    """The `kept` rows of an earlier run stay, if it was on the same kind of machine."""

    def __init__(self, path: Path, machine: Figures, kept: Collection[str]) -> None:
        self._path, self._machine, self._lock = path, machine, threading.Lock()
        earlier = json.loads(path.read_text("utf-8")) if path.exists() else {}
        rows = earlier["rows"] if earlier.get("machine") == machine else {}
        self._rows: dict[str, Figures] = {name: row for name, row in rows.items() if name in kept}

    def retry(self, name: str) -> None:
        """Forget that the row failed. It keeps its figures."""
        self.row(name).pop("failed", None)

    def row(self, name: str) -> Figures:
        return self._rows.get(name, {})

    def is_sound(self, name: str) -> bool:
        return "failed" not in self.row(name)

    def add(self, name: str, figures: Figures) -> None:
        with self._lock:
            first_failure = {} if self.is_sound(name) else {"failed": self.row(name)["failed"]}
            self._rows[name] = {**self.row(name), **figures, **first_failure}
            text = json.dumps({"machine": self._machine, "rows": self._rows}, indent=1)
            write_atomically(self._path, [f"{text}\n".encode()])
