"""Check each GPU against the CPU and time it, from arrays to arrays. On CUDA, also train a model.

    python benchmarks/devices.py
    python benchmarks/devices.py --devices cpu --models RUNS/scmos --run RUNS/scmos.run --side 1024

With --run, the first model's weights also run in eager torch. It exits with 1 if a check fails.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import tifffile

from structnoise_infer import Denoised, DeviceError, Settings, StructnoiseError, denoise, load_model
from structnoise_infer.arrays import Float32
from structnoise_infer.cores import usable_cores
from structnoise_infer.engine.example import TOLERANCE, replay_example
from structnoise_infer.engine.model import Model
from structnoise_infer.synthetic import scmos_noise, tissue

SMALL = 128
COMMAND = [sys.executable, "-c", "from structnoise_infer.cli import main; main()"]


def scan(*shape: int) -> Float32:
    """Under the noise that the built-in scmos model knows, whose sd is about 1."""
    rng = np.random.default_rng(0)
    picture = np.tile(tissue(rng, (256, 256)), [-(-side // 256) for side in shape[-2:]])
    return picture[: shape[-2], : shape[-1]] + scmos_noise(rng, shape)


def engine(model: Model, image: Float32, **settings: int | bool) -> Denoised:
    chosen = Settings(context=0, **settings)
    return denoise(image, model=model, axes="TYX"[-image.ndim :], settings=chosen, allow_mismatch=True)


def checked(model: Model) -> Float32:
    """Small planes in one pass, and a plane of two tiles with saved samples."""
    small = engine(model, scan(3, 40, 56), fast=True)
    tiled = engine(model, scan(48, 400), samples=14, save_samples=2, tile=200)
    parts = small.mean, np.sqrt(small.variance), tiled.mean, np.sqrt(tiled.variance), tiled.samples
    return np.concatenate([part.ravel() for part in parts])


def eager(run: Path, threads: int) -> dict[str, Callable[[Float32, Settings], Float32]]:
    """For each of torch's devices, a careful loop.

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


def timed(function: Callable[[], object], pixels: int, repeats: int) -> str:
    """The shortest time for a megapixel, which leaves out loading, tuning and recording."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - start)
    return f"{min(seconds) / pixels * 1e6:.4f}"


def trains(device: str, minutes: float) -> bool:
    """Whether `train` ends with a model that replays its example on the device."""
    with tempfile.TemporaryDirectory() as folder:
        noisy, darks, out = (f"{folder}/{name}" for name in ("noisy.tif", "darks.tif", "model"))
        tifffile.imwrite(noisy, scan(16, 256, 256), photometric="minisblack")
        tifffile.imwrite(
            darks, scmos_noise(np.random.default_rng(1), (16, 256, 256)), photometric="minisblack"
        )
        commands = (
            ["train", noisy, "--calibration", darks, "--out", out, "--minutes", str(minutes)],
            ["models", "verify", out],
        )
        return not any(subprocess.run([*COMMAND, *one, "--device", device]).returncode for one in commands)


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    options.add_argument("--devices", nargs="+", default=["cuda", "cuda+tf32", "cuda+float16", "webgpu"])
    options.add_argument("--models", nargs="+", default=["scmos", "general"])
    options.add_argument("--run", type=Path, help="the training run that the first model was exported from")
    options.add_argument("--side", type=int, default=2048, help="of the large plane; small ones add up to it")
    options.add_argument("--samples", type=int, default=100)
    options.add_argument("--repeats", type=int, default=2)
    options.add_argument("--threads", type=int, default=0)
    options.add_argument("--minutes", type=float, default=1, help="of training on CUDA; 0 leaves it out")
    arguments = options.parse_args()

    images = scan(max(1, arguments.side // SMALL) ** 2, SMALL, SMALL), scan(arguments.side, arguments.side)
    modes = {"fast": True}, {"samples": arguments.samples}
    sizes = product(
        (f"planes of {SMALL}", f"a plane of {arguments.side}"), ("fast", f"{arguments.samples} samples")
    )
    heads = [
        "model",
        "device",
        "off the CPU by, noise sd",
        "replayed",
        *(f"{a}, {b}, s/MP" for a, b in sizes),
    ]
    print("| " + " | ".join(heads) + " |\n" + "| --- " * len(heads) + "|")
    passed: dict[tuple[str, str], bool] = {}
    for name in arguments.models:
        expected = checked(load_model(name, device="cpu"))
        for device in arguments.devices:
            try:
                model = load_model(name, device=device, threads=arguments.threads)
            except DeviceError as error:
                print(error, file=sys.stderr)
                continue
            try:
                difference = max(replay_example(model), float(np.abs(checked(model) - expected).max()))
                times = [
                    timed(partial(engine, model, image, **mode), image.size, arguments.repeats)
                    for image, mode in product(images, modes)
                ]
            except StructnoiseError as error:
                print(error, file=sys.stderr)
                difference, times = np.inf, []
            passed[name, device] = difference <= TOLERANCE
            replayed = "yes" if any(sampler.replaying for sampler in model.samplers.values()) else "no"
            print(
                "| " + " | ".join([name, model.device, f"{difference:.1e}", replayed, *times]) + " |",
                flush=True,
            )
            model.close()
    for device, loop in (
        eager(arguments.run, arguments.threads or usable_cores()).items() if arguments.run else ()
    ):
        times = [
            timed(partial(loop, images[1], Settings(**mode)), images[1].size, arguments.repeats)
            for mode in modes
        ]
        print("| " + " | ".join([arguments.models[0], f"torch, {device}", *"----", *times]) + " |")
    if arguments.minutes and (arguments.models[0], "cuda") in passed:
        passed["training", "cuda"] = trains("cuda", arguments.minutes)
    failed = [" on ".join(key) for key, good in passed.items() if not good]
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0 if passed else "no device works")


if __name__ == "__main__":
    main()
