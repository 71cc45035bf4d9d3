"""The outcome of a check."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

Status = Literal["passed", "failed", "not checked"]
ADVICE = (
    "Use the detector settings that the model was trained for, or train a model for these with "
    "`structnoise train`."
)
_MUCH_STRAIGHT = 2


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

    @property
    def notes(self) -> list[str]:
        """What a user should know even if the check passed."""
        return notes_on(self.figures)


def notes_on(figures: Mapping[str, float | None]) -> list[str]:
    notes = [
        f"straight structure along the {direction} was kept, since it may be the specimen. If it is noise, "
        f"use --stripes {direction}"
        for direction in ("columns", "rows")
        if (figures.get(f"straight_{direction}") or 0) > _MUCH_STRAIGHT
    ]
    if figures.get("structure_kept"):
        notes.insert(0, "all structure was kept, since its stripes or waves are in the light itself")
    if figures.get("darks_unplaced"):
        notes.append(
            "the darks have another size, so their fixed pattern was not subtracted. If the scan is a crop "
            "of their field, give its corner with --origin ROW COLUMN"
        )
    if period := figures.get("hum_period"):
        notes.append(
            f"an even wave of {period:.3g} pixels was removed as hum. If it is the specimen, "
            "use --stripes none"
        )
    return notes


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return min(verdicts, key=lambda verdict: ("failed", "not checked", "passed").index(verdict.status))
