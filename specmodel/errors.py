"""The exceptions that report user errors. Any other exception is a bug."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

MAX_DISPLAYED_PROBLEMS = 20


class SpecmodelError(Exception):
    """Base class. The message names the location, the value and the remedy."""


class UsageError(SpecmodelError, ValueError):
    """An option is unknown, of the wrong type or out of range."""


class AnalysisError(SpecmodelError):
    """The analysis has no result for this model and these data."""


class ConvergenceError(AnalysisError):
    """A fit or a sampler did not converge."""


class WorkerError(SpecmodelError):
    """The processes or the cluster could not run a task."""


@dataclass(frozen=True)
class Problem:
    """One finding about a file. `pointer` is a JSON pointer into the file as written."""

    code: str
    message: str
    pointer: str = ""
    severity: Literal["error", "warning"] = "error"
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        location = ":".join(str(part) for part in (self.file, self.line) if part is not None)
        return ": ".join(filter(None, (location, self.pointer, f"{self.message} [{self.code}]")))


class SpecError(SpecmodelError, ValueError):
    """A model is invalid. `problems` lists everything that was found."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__(self.problems)

    def __str__(self) -> str:
        errors = [str(problem) for problem in self.problems if problem.severity == "error"]
        omitted_count = len(errors) - MAX_DISPLAYED_PROBLEMS
        return "\n".join(
            errors[:MAX_DISPLAYED_PROBLEMS]
            + [f"... and {omitted_count} more"] * (omitted_count > 0)
        )


def suggest_name(name: str, candidates: Iterable[str]) -> str:
    """Return " Did you mean X?" for the closest of `candidates` to `name`, or else ""."""
    by_casefold = {candidate.casefold(): candidate for candidate in candidates}
    matches = difflib.get_close_matches(name.casefold(), by_casefold, n=1)
    return f" Did you mean {by_casefold[matches[0]]!r}?" if matches else ""
