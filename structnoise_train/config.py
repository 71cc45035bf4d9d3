"""Network sizes and training schedules, and the presets that name them."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from structnoise_infer.errors import UsageError
from structnoise_infer.frozen.manifest import NoiseSource

# Early weights still keep some structured noise, which the risk rewards, so they must not win validation.
_SETTLE = 3000


class Schedule(Struct, frozen=True):
    """How a network is optimised.

    With `decay` "budget" the rate warms up and then falls to zero as the time runs out. "epoch" takes
    1% off every epoch, and "plateau" halves it after 10 epochs without progress. Training stops after
    `max_steps`, or after `patience` validations without progress; 0 sets no such limit. Until `settle_steps`,
    later weights replace earlier ones whatever their validation loss. Muon's rate is `muon_factor` × `rate`,
    and so is Adam's for the `quick` parts of a network. `cuda_factor` multiplies the others on a GPU.
    """

    optimiser: Literal["adam", "adamax", "muon"]
    rate: float
    batch: int
    crop: int = 64
    decay: Literal["budget", "epoch", "plateau"] = "budget"
    max_steps: int = 0
    patience: int = 0
    clip: float = 1.0
    cuda_batch: int = 0
    settle_steps: int = 0
    muon_factor: float = 4.0
    cuda_factor: float = 1.0
    quick: tuple[str, ...] = ()

    def crops(self, side: int, device: str) -> int:
        """How many crops of this side make a batch. A GPU takes `cuda_batch`, if set, in the same time."""
        batch = self.cuda_batch if device == "cuda" and self.cuda_batch else self.batch
        return max(1, batch * self.crop**2 // side**2)


class NoiseConfig(Struct, frozen=True):
    kind: Literal["autoregressive", "gated", "rows", "columns", "gaussian", "mixture", "histogram"] = (
        "autoregressive"
    )
    channels: int = 16
    components: int = 3

    def suited_to(self, source: NoiseSource) -> NoiseConfig:
        """Noise that was found along lines says nothing of their neighbours, so the model must not look."""
        if source in ("rows", "columns") and self.kind in ("autoregressive", "gated"):
            return replace(self, kind=source)
        # A mixture would put spikes on the whole counts.
        return replace(self, kind="gaussian", components=1) if source == "photons" else self


class LadderConfig(Struct, frozen=True):
    """One entry per level, finest first; level i works at 1 / 2**(i + 1) of the resolution.

    A level with 0 latents is deterministic, and a finest one of width 0 is left out of the decoder.
    The `cut` finest levels draw from their prior alone.
    Most of the time goes on the finest levels, so the encoder's `light` finest have blocks with one 3×3
    kernel and not two. So has a `light_decoder` throughout, bar its finest level, which has none.
    """

    encoder: tuple[int, ...] = (32, 48, 48, 48)
    decoder: tuple[int, ...] = (16, 16, 16)
    latents: tuple[int, ...] = (4, 8, 8)
    encoder_blocks: int = 1
    decoder_blocks: int = 1
    dropout: float = 0.0
    cut: int = 0
    light: int = 2
    light_decoder: bool = True


class Config(Struct, frozen=True):
    """With `refine` off, training is the published HDN: the ELBO alone, and the result is its samples'.

    `free_bits` is the KL divergence that each level has for nothing, in nats for 64×64 pixels.
    """

    name: str
    noise: NoiseConfig = NoiseConfig()
    noise_schedule: Schedule = Schedule("adam", 1e-2, batch=2, max_steps=30_000, clip=0.5, cuda_batch=8)
    ladder: LadderConfig = LadderConfig()
    schedule: Schedule = Schedule("muon", 2e-3, batch=2, cuda_batch=8, settle_steps=_SETTLE)
    free_bits: float = 40.0
    refine: bool = True


PRESETS = {
    config.name: config
    for config in (
        Config("compact"),
        Config(
            "large",
            noise=NoiseConfig(channels=32, components=5),
            noise_schedule=Schedule("adam", 6e-3, batch=16, max_steps=30_000, clip=0.5),
            ladder=LadderConfig(
                (64, 96, 96, 96), (32, 48, 48), (4, 8, 8), encoder_blocks=2, decoder_blocks=2, light=0
            ),
            schedule=Schedule("muon", 1e-3, batch=16, settle_steps=_SETTLE),
        ),
        Config(
            "paper",
            noise=NoiseConfig("gated", channels=128, components=10),
            noise_schedule=Schedule("adam", 1e-4, batch=8, decay="epoch", max_steps=12_000, patience=2),
            ladder=LadderConfig(
                (64,) * 6, (64,) * 6, (32,) * 6, 4, 4, dropout=0.2, light=0, light_decoder=False
            ),
            schedule=Schedule("adamax", 3e-4, batch=8, decay="plateau"),
            free_bits=0.5,
            refine=False,
        ),
    )
}
NOISE_KINDS = ("autoregressive", "gaussian", "mixture", "histogram")
METHODS = ("refined", "hdn", "hdn3-6", "divnoising")


def configure(preset: str = "compact", *, noise: str = "autoregressive", method: str | None = None) -> Config:
    """A preset, with another kind of noise model or another way to train the ladder."""
    for what, value, valid in (("preset", preset, PRESETS), ("noise model", noise, NOISE_KINDS)):
        if value not in valid:
            raise UsageError(f"unknown {what} {value!r}: use one of {', '.join(valid)}.")
    if method not in (None, *METHODS):
        raise UsageError(f"unknown method {method!r}: use one of {', '.join(METHODS)}.")

    config = PRESETS[preset]
    if noise == "gaussian":
        config = replace(config, noise=NoiseConfig("gaussian", components=1))
    elif noise == "mixture":
        config = replace(config, noise=NoiseConfig("mixture"))
    elif noise == "histogram":
        config = replace(config, noise=NoiseConfig("histogram"))
    if method is not None:
        config = replace(config, refine=method == "refined")
    ladder = config.ladder
    if method == "hdn3-6":
        ladder = replace(ladder, cut=2)
    elif method == "divnoising":
        ladder = replace(ladder, decoder=ladder.decoder[:2], latents=(0, 2 * ladder.latents[1]))
    return replace(config, ladder=ladder)
