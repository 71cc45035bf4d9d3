"""What a user chooses about a result."""

from dataclasses import dataclass
from typing import Literal, get_args

from structnoise_infer.errors import UsageError

DEFAULT_SAMPLES, MAX_SAMPLES = 100, 100_000
MAX_SAVED = 1_000
DEFAULT_CONTEXT, MAX_CONTEXT = 4, 6
MIN_TILE, MAX_TILE = 32, 8192

Stripes = Literal["auto", "rows", "columns", "none"]
Dtype = Literal["float32", "input"]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`samples` posterior draws, of which the first `save_samples` are kept; `fast` draws none.

    Without `samples`, a model that has a posterior draws DEFAULT_SAMPLES.
    `origin` is the (row, column) of the scan's corner within the darks, for a model with a fixed pattern.
    `tile` is the longest side of the parts that a plane is cut into. It moves a result only by rounding.
    With `dtype="input"` the mean is rounded to the input's own type, and clipped to that type's range.
    `context` is the number of planes on each side, along T or Z, that are used where the file shows that they
    help. Without it, DEFAULT_CONTEXT are, except by models of format 1.

    The general model also takes `stripes` and `keep_grain`. With "auto" it removes only what cannot be a
    specimen, with "rows" or "columns" whatever runs that way, and with "none" no structure at all.
    `keep_grain` removes the structured noise alone; the variance then includes the grain.
    """

    samples: int | None = None
    fast: bool = False
    save_samples: int = 0
    seed: int = 0
    tile: int = 2048
    origin: tuple[int, int] | None = None
    stripes: Stripes = "auto"
    keep_grain: bool = False
    dtype: Dtype = "float32"
    context: int | None = None

    def __post_init__(self) -> None:
        for name, value, least, most in (
            ("samples", 1 if self.samples is None else self.samples, 1, MAX_SAMPLES),
            ("seed", self.seed, 0, 2**63 - 1),
            ("tile", self.tile, MIN_TILE, MAX_TILE),
            ("context", self.context or 0, 0, MAX_CONTEXT),
        ):
            if not least <= value <= most:
                raise UsageError(f"{name} is {value}; it must be from {least} to {most}.")
        for name, allowed in (("stripes", get_args(Stripes)), ("dtype", get_args(Dtype))):
            if getattr(self, name) not in allowed:
                raise UsageError(f"{name} is {getattr(self, name)!r}; use one of {', '.join(allowed)}.")
        if self.fast and self.samples is not None:
            raise UsageError("--fast draws no samples; give either --fast or --samples.")
        if self.keep_grain and self.stripes == "none":
            raise UsageError("--keep-grain with --stripes none would remove nothing. Leave one of them out.")
        if self.keep_grain and self.context:
            raise UsageError("--context removes grain, which --keep-grain keeps. Leave one of them out.")
        if self.fast and self.save_samples:
            raise UsageError("the fast estimate draws no samples, so none can be saved.")
        if not 0 <= self.save_samples <= (most := min(self.draws, MAX_SAVED)):
            raise UsageError(f"{self.save_samples} samples cannot be saved; choose from 0 to {most}.")

    @property
    def draws(self) -> int:
        """K, which is 0 for the fast estimate."""
        return 0 if self.fast else self.samples or DEFAULT_SAMPLES
