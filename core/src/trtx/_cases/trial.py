"""The single runs of cases, and the choice among them."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from trtx._cases.prepare import Prepared
from trtx._model.recipe import Fusing
from trtx._plugins.registry import Registry
from trtx._program.device import Device
from trtx._records.case import Case


@dataclass(frozen=True)
class Trial:
    """A case at one precision, with "static" or "dynamic" shapes. It gives one result."""

    case: Case
    precision: str
    shapes: str
    prefix: str = ""
    audit: Callable[[Prepared, str, Device, Registry], str] | None = None
    """One more check, run where the trial is if that passes. It also takes the precision, and says what is wrong."""
    fusing: Fusing = "measured"

    @property
    def local_id(self) -> str:
        """Unique within its file."""
        return f"{self.case.label}-{self.precision}-{self.shapes}"

    @property
    def id(self) -> str:
        """Unique within a run."""
        return self.prefix + self.local_id


def trials_of(cases: Iterable[Case], precisions: Sequence[str] = (), shapes: Sequence[str] = ()) -> list[Trial]:
    """Every run of the cases, or those at some precisions and shapes. A case that names no precisions takes any."""
    trials = []
    for case in cases:
        ranged = any(input_.corners for input_ in case.inputs.values())
        trials += [
            Trial(case, precision, mode)
            for precision in dict.fromkeys(case.precisions or precisions or ("fp32", "fp16"))
            for mode in dict.fromkeys(case.shapes or (("static", "dynamic") if ranged else ("static",)))
            if (not precisions or precision in precisions) and (not shapes or mode in shapes)
        ]
    counts = Counter(trial.id for trial in trials)
    return [replace(t, prefix=f"{t.case.origin.file or ''}::") if counts[t.id] > 1 else t for t in trials]


def matching(trials: list[Trial], texts: Sequence[str]) -> list[Trial]:
    """Those with one of the texts in their id or a tag. A text that is a whole id picks only that."""
    ids = {name for trial in trials for name in (trial.id, trial.local_id)}

    def matches(trial: Trial, text: str) -> bool:
        if text in ids:
            return text in (trial.id, trial.local_id)
        return any(text.casefold() in word.casefold() for word in (trial.local_id, *trial.case.tags))

    return [trial for trial in trials if not texts or any(matches(trial, text) for text in texts)]
