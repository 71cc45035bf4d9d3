"""What is installed, and which devices really work. It imports onnxruntime only to try it."""

import platform
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata

from structnoise_infer.cores import nvidia_cards
from structnoise_infer.errors import DeviceError, StructnoiseError
from structnoise_infer.version import __version__

_RUNTIMES = ("onnxruntime", "onnxruntime-gpu", "onnxruntime-directml", "onnxruntime-openvino")
_LIBRARIES = ("onnxruntime-ep-webgpu", "numpy", "zarr", "tifffile", "imagecodecs", "torch", "onnx")
_REINSTALL = "Run `pip uninstall {}`, then install structnoise again, which brings the right one."


@dataclass(frozen=True)
class DeviceTrial:
    """`difference` is how far the built-in model's example was off, in noise sd, on a device that works."""

    device: str
    works: bool
    difference: float | None
    reason: str | None


@dataclass(frozen=True)
class Diagnosis:
    """`problems` need mending. An absent GPU is none, and its trial's `reason` holds the fix."""

    versions: dict[str, str]
    nvidia_cards: list[str]
    devices: list[DeviceTrial]
    default_model: str | None
    problems: list[str]


def diagnose() -> Diagnosis:
    """Run the built-in model's example on each kind of device, and read the default model."""
    versions = {
        "structnoise": __version__,
        "python": platform.python_version(),
        "system": platform.platform(),
    }
    for name in (*_RUNTIMES, *_LIBRARIES):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    runtimes = [name for name in _RUNTIMES if name in versions]
    reinstall = _REINSTALL.format(" ".join(runtimes or _RUNTIMES[:2]))
    problems = []
    if len(runtimes) > 1:
        problems.append(f"{' and '.join(runtimes)} are both installed, and overwrite each other. {reinstall}")
    try:
        from structnoise_infer import catalog, shipping
    except (ImportError, AttributeError) as error:  # removing one of two runtimes leaves an empty package
        problems.append(f"a library does not load ({' '.join(str(error).split())}). {reinstall}")
        return Diagnosis(versions, nvidia_cards(), [], None, problems)

    trials = []
    for device in ("cpu", "cuda", "webgpu"):
        try:
            verified = shipping.verify_model(
                catalog.built_in_folder() / catalog.BUILT_IN_DEFAULT, device=device
            )
        except StructnoiseError as error:
            trials.append(DeviceTrial(device, False, None, str(error)))
            # A device that runs and gives wrong values is worse than one that is absent.
            if device == "cpu" or not isinstance(error, DeviceError):
                problems.append(str(error))
        else:
            trials.append(DeviceTrial(device, True, verified.difference, None))
    try:
        default = str(shipping.describe_model().path)
    except StructnoiseError as error:
        default = None
        problems.append(str(error))
    return Diagnosis(versions, nvidia_cards(), trials, default, list(dict.fromkeys(problems)))
