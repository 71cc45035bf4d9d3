"""The outcome of a check."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Status = Literal["passed", "failed", "not checked"]
ADVICE = (
    "Use the detector settings that the model was trained for, or train a model for these with "
    "`structnoise train`."
)


@dataclass(frozen=True)
class Verdict:
    """`problems` says what differs, or why nothing was checked. `figures` holds what was measured."""

    status: Status
    problems: tuple[str, ...]
    figures: dict[str, float]
    advice: str = ADVICE

    @property
    def message(self) -> str:
        """One line: what differs, and what to do."""
        problems = "; ".join(self.problems)
        if self.status == "passed":
            return "the data fits the model."
        if self.status == "not checked":
            return f"not checked against the model: {problems}."
        return f"the data does not fit the model: {problems}. {self.advice}"


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=lambda verdict: ("failed", "not checked", "passed").index(verdict.status))
