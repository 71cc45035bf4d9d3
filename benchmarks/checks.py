"""False alarms and detection rates of both checks, as a Markdown table with one column for each model.

    python benchmarks/checks.py scmos scmos=SETS/scmos MODELS/ct=SETS/ct --trials 50

MODEL alone draws fresh tissue and sCMOS noise for every trial. MODEL=SET cuts every trial from the
folder's test.tif and truth.tif, whose noise no model has seen; those trials overlap.
"""

import argparse
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile

from structnoise_infer.arrays import Array
from structnoise_infer.catalog import load_model
from structnoise_infer.checks import Verdict, check, check_scan
from structnoise_infer.engine.model import Model
from structnoise_infer.images import from_array
from structnoise_infer.synthetic import scmos_noise, tissue


@dataclass(frozen=True)
class Trial:
    """`noise` and `dark` lack the `offset`. `noise` goes with `signal`, so it includes any shot noise."""

    signal: Array
    noise: Array
    dark: Array
    offset: Array
    sd: float
    origin: tuple[int, int]
    rng: np.random.Generator

    def white(self) -> Array:
        return self.rng.normal(0, self.sd, self.dark.shape)

    def hum(self, axis: int) -> Array:
        """An amplitude of 0.15 sd, a period of 4 to 32 pixels, and a new phase in each frame."""
        at = np.indices(self.dark.shape)[axis] / self.rng.uniform(4, 32)
        phase = self.rng.random((len(self.dark), 1, 1))
        return np.asarray(0.15 * self.sd * np.sin(2 * np.pi * (at + phase)))

    def spoil(self, values: Array) -> Array:
        """One pixel in 2,000 becomes far too bright, and as many become NaN."""
        draw = self.rng.random(values.shape)
        return np.where(draw < 0.0005, 1000 * self.sd, np.where(draw < 0.001, np.nan, values))


Case = Callable[[Trial], Array]
# Each with the frame sides that it is tried on, and the fewest and most pixels in its stack.
SMALL, USUAL = ((16, 24, 32, 48, 64), 0, 2**12), ((64, 96, 128, 200, 256), 0, 2**18)
LONG = ((128,), 2**19, 2**20)
DARKS: dict[str, Case] = {
    "fresh frames": lambda t: t.dark,
    "drift: offset 0.04 sd, gain 1.02": lambda t: 1.02 * t.dark + 0.04 * t.sd,
    "stray bright and NaN pixels": lambda t: t.spoil(t.dark),
    "gain 1.2": lambda t: 1.2 * t.dark,
    "offset 0.5 sd": lambda t: t.dark + 0.5 * t.sd,
    "transposed": lambda t: t.dark.swapaxes(1, 2),
    "white noise of the same sd": Trial.white,
    "hum from row to row": lambda t: t.dark + t.hum(1),
    "hum along the rows": lambda t: t.dark + t.hum(2),
}
SCANS: dict[str, Case] = {
    "fits": lambda t: t.signal + t.noise,
    "dim: a tenth of the signal": lambda t: 0.1 * t.signal + t.dark + np.sqrt(0.1) * (t.noise - t.dark),
    "pure noise": lambda t: t.dark,
    "stray bright and NaN pixels": lambda t: t.spoil(t.signal + t.noise),
    "gain 2": lambda t: 2 * (t.signal + t.noise),
    "gain 0.5": lambda t: 0.5 * (t.signal + t.noise),
    "offset 50 sd": lambda t: t.signal + t.noise + 50 * t.sd,
    "transposed": lambda t: (t.signal + t.noise).swapaxes(1, 2),
    "white noise of the same sd": lambda t: t.signal + t.white(),
    "no noise": lambda t: t.signal,
}
FITTING = {*list(DARKS)[:3], *list(SCANS)[:4]}


class Source:
    def __init__(self, model: Model, folder: str) -> None:
        self.model, self.norm = model, model.manifest.normalisation
        self.stacks: list[Array] = []
        if folder:
            test, truth = (tifffile.imread(Path(folder) / f"{name}.tif") for name in ("test", "truth"))
            noise = test - truth - self._offset(test.shape)
            self.stacks = [truth, noise, noise]
            if self.norm.gain:
                # Shot noise cannot be taken out of the test frames, so these darks are the model's own.
                dark = tifffile.imread(Path(folder) / "calibration.tif")[: len(noise)]
                self.stacks[2] = dark - self._offset(dark.shape)

    def draw(self, rng: np.random.Generator, sides: tuple[int, ...], fewest: int, most: int) -> Trial:
        side = int(rng.choice(sides))
        if self.stacks:
            side = min(side, *self.stacks[0].shape[1:])
        low, high = (max(1, pixels // side**2) for pixels in (fewest, most))
        frames = int(np.exp(rng.uniform(np.log(low), np.log(high + 1))))
        if not self.stacks:
            signal = np.resize(
                [tissue(rng, (side, side)) for _ in range(min(frames, 4))], (frames, side, side)
            )
            noise = scmos_noise(rng, signal.shape)
            return Trial(signal, noise, noise, np.zeros(()), self.norm.scale, (0, 0), rng)
        count, height, width = self.stacks[2].shape
        top, left = (int(rng.integers(length - side + 1)) for length in (height, width))
        box = slice(top, top + side), slice(left, left + side)
        chosen = rng.permutation(count)[:frames]
        signal, noise, dark = (stack[chosen, *box] for stack in self.stacks)
        return Trial(
            signal, noise, dark, self._offset((height, width))[box], self.norm.scale, (top, left), rng
        )

    def _offset(self, shape: tuple[int, ...]) -> Array:
        pattern = np.zeros(shape[-2:]) if self.model.pattern is None else self.model.pattern
        return np.asarray(self.norm.offset + pattern)


def measure(model: Model, folder: str, trials: int, detections: int) -> dict[str, str]:
    source = Source(model, folder)

    def darks(values: Array, origin: tuple[int, int]) -> Verdict:
        return check(values, model, axes="TYX", origin=origin)

    def scan(values: Array, origin: tuple[int, int]) -> Verdict:
        return check_scan(model, from_array(values, axes="TYX"), origin=origin)

    groups = (
        ("check", darks, DARKS, USUAL),
        ("long check", darks, {name: DARKS[name] for name in ("fresh frames", "hum along the rows")}, LONG),
        ("scan", scan, SCANS, USUAL),
        ("small scan", scan, SCANS, SMALL),
    )
    column = {}
    for group, run, cases, size in groups:
        counts: dict[str, Counter[str]] = {name: Counter() for name in cases}
        for seed in range(detections if size == LONG else trials):
            trial = source.draw(np.random.default_rng(seed), *size)
            for name, case in cases.items():
                if seed >= detections and name not in FITTING:
                    continue
                counts[name][run(case(trial) + trial.offset, trial.origin).status] += 1
        for name, found in counts.items():
            failed, unchecked = found["failed"], found["not checked"]
            column[f"{group} | {name}"] = f"{failed}/{failed + found['passed']}" + f" ({unchecked})" * bool(
                unchecked
            )
    return column


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pairs", nargs="+", metavar="MODEL[=SET]")
    parser.add_argument("--trials", type=int, default=20, help="of data that fits")
    parser.add_argument("--detections", type=int, default=20, help="at most, of data that does not")
    parser.add_argument("--threads", type=int, default=0)
    arguments = parser.parse_args()
    columns = {}
    for pair in arguments.pairs:
        model, _, folder = pair.partition("=")
        loaded = load_model(model, threads=arguments.threads)
        columns[Path(folder).name or "synthetic"] = measure(
            loaded, folder, arguments.trials, arguments.detections
        )
    print("Trials that failed / trials that were checked (trials that were not checked)\n")
    print("| check | data |", " | ".join(columns), "|\n" + "|---" * (len(columns) + 2) + "|")
    for row in next(iter(columns.values())):
        print("|", row, "|", " | ".join(column[row] for column in columns.values()), "|")


if __name__ == "__main__":
    main()
