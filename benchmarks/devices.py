"""Compare every device that is present with the CPU, and time it, from an array in memory to arrays.

    python benchmarks/devices.py
    python benchmarks/devices.py --model RUNS/scmos --run RUNS/scmos.run

With --run, the model's weights also run in eager torch. Exits with 1 if a result differs from the CPU's.
"""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from structnoise_infer import DeviceError, Settings, load_model
from structnoise_infer.arrays import Float32
from structnoise_infer.engine.example import TOLERANCE, synthetic_image
from structnoise_infer.engine.model import Model
from structnoise_infer.engine.planes import denoise_plane
from structnoise_infer.images import from_array


def engine(model: Model, image: Float32, settings: Settings) -> Float32:
    """The standardised mean and sd of a standardised image."""
    norm, result = model.manifest.normalisation, np.empty((2, *image.shape), np.float32)
    level = norm.offset + norm.level
    pattern = model.pattern_for(image.shape, settings.origin)
    scan = from_array(image * norm.scale + level + (0 if pattern is None else pattern))
    for piece in denoise_plane(model, scan, (), settings):
        result[:, *piece.box] = piece.estimate.mean + norm.removed - level, np.sqrt(piece.estimate.variance)
    return result / norm.scale


def eager(run: Path, threads: int) -> dict[str, Callable[[Float32, Settings], Float32]]:
    """For each of torch's devices, a careful loop, which gives the one-pass estimate for comparison.

    It keeps no gradients, is channels-last, encodes once, and sums the moments on the device.
    """
    import torch

    from structnoise_train.loop.checkpoint import load_checkpoint
    from structnoise_train.loop.run import RunFolder
    from structnoise_train.networks.ladder import Ladder
    from structnoise_train.networks.levels import LevelKeeper

    torch.set_num_threads(threads)
    folder = RunFolder(run)
    config = folder.read().recipe.config.ladder
    ladder = Ladder.of(config)
    ladder.encoder.keeper = LevelKeeper(ladder.encoder.stride)
    ladder.eval()
    _, _, best, *_ = load_checkpoint(folder.ladder)["parts"]
    ladder.load_state_dict(best)

    def loop(device: str, image: Float32, settings: Settings) -> Float32:
        ladder.to(device, memory_format=torch.channels_last)
        with torch.inference_mode():
            plane = torch.from_numpy(image)[None, None].to(device)
            encoded = ladder.encoder(plane, torch.ones_like(plane))
            variance = ladder.encoder.variance(encoded.features)
            sums = plane.new_zeros(2, *image.shape)
            contexts = {} if settings.fast else ladder.decoder.contexts(encoded.features)
            for _ in range(settings.draws):
                normals = [
                    torch.randn(1, *level.shape[2:], count, device=device).permute(0, 3, 1, 2)
                    for level, count in zip(encoded.features, config.latents, strict=False)
                ]
                deviation = ladder.decoder(contexts, normals).sub_(encoded.estimate)[0, 0]
                sums[0].add_(deviation)
                sums[1].addcmul_(deviation, deviation)
            return torch.cat([encoded.estimate[0], variance[0].sqrt(), sums]).cpu().numpy()[:2]

    return {device: partial(loop, device) for device in ("cpu", "cuda")[: 1 + torch.cuda.is_available()]}


def timed(function: Callable[[], Float32], repeats: int) -> tuple[float, Float32]:
    """The shortest time, which leaves out loading, tuning and recording, and the last result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    options.add_argument("--model", default="scmos", help="a model that `train` made")
    options.add_argument("--run", type=Path, help="the training run that the model was exported from")
    options.add_argument(
        "--side", type=int, default=1024, help="with --run, a multiple of the model's stride"
    )
    options.add_argument("--samples", type=int, default=100)
    options.add_argument("--repeats", type=int, default=2)
    options.add_argument("--threads", type=int, default=0)
    arguments = options.parse_args()

    cpu = load_model(arguments.model, device="cpu", threads=arguments.threads)
    models = {"cpu": cpu}
    for device in ("cuda", "webgpu"):
        try:
            models[device] = load_model(arguments.model, device=device, threads=arguments.threads)
        except DeviceError as error:
            print(error, file=sys.stderr)
    runners = {device: partial(engine, model) for device, model in models.items()}
    if arguments.run:
        runners |= {f"torch, {device}": loop for device, loop in eager(arguments.run, cpu.workers).items()}

    image = synthetic_image(cpu.manifest.normalisation, (arguments.side, arguments.side))
    modes = Settings(fast=True, origin=(0, 0)), Settings(samples=arguments.samples, origin=(0, 0))
    print(
        f"| device | fast, s/MP | {arguments.samples} samples, s/MP | off the CPU by, noise sd | replayed |"
    )
    print("| --- " * 5 + "|")
    expected, agree = None, True
    for name, runner in runners.items():
        seconds, results = zip(
            *(timed(partial(runner, image, mode), arguments.repeats) for mode in modes), strict=True
        )
        expected = np.stack(results) if expected is None else expected
        errors = np.abs(np.stack(results) - expected)
        # Torch draws other samples, and a run's variance is not calibrated, so only its estimate compares.
        difference = (errors if name in models else errors[0, 0]).max()
        agree &= bool(difference <= TOLERANCE)
        replayed = name in models and any(sampler.replaying for sampler in models[name].samplers.values())
        times = " | ".join(f"{value / image.size * 1e6:.3f}" for value in seconds)
        print(f"| {name} | {times} | {difference:.1e} | {'yes' if replayed else 'no'} |", flush=True)
    sys.exit(0 if agree else 1)


if __name__ == "__main__":
    main()
