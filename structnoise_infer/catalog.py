"""From a name, a folder or a zip to a model: the built-in ones, the installed ones and the default."""

import logging
import os
import re
import zipfile
from contextlib import suppress
from pathlib import Path

from structnoise_infer.cores import nvidia_cards
from structnoise_infer.engine.example import replay_example
from structnoise_infer.engine.model import Model
from structnoise_infer.engine.runtime import CUDA_FIX, parse_device
from structnoise_infer.errors import DeviceError, ModelError, UsageError
from structnoise_infer.frozen.bundle import MANIFEST, Bundle, read_bundle

BUILT_IN_DEFAULT = "general"
LOG = logging.getLogger("structnoise")
"""For what a user should know about the device. It is silent unless the program sets up logging."""
LOG.addHandler(logging.NullHandler())
# In noise sd: what a tile's size may move a result by.
_LOW_PRECISION_TOLERANCE = 0.003

type ModelName = str | os.PathLike[str] | None
"""A name, a folder or a zip; None is the default model. A path object is never taken for a name."""

# Safe as a folder on every system: no device name of Windows, and nothing that looks half-written.
_NAME = re.compile(
    r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$))(?!.*\.partial)[a-z0-9]([a-z0-9._-]{0,62}[a-z0-9])?",
    re.IGNORECASE | re.ASCII,
)


def load_model(model: ModelName | Model = None, *, device: str = "auto", threads: int = 0) -> Model:
    """Load a model by name, folder or zip, after checking its hashes.

    A Model is returned as it is, and must already run on any `device` and `threads` that are named.
    The default is STRUCTNOISE_MODEL, then the one set by `models use`, then the built-in one.
    """
    if isinstance(model, Model):
        _require_loaded_as(model, device, threads)
        return model
    return start_model(read_model(model), device, threads)


def start_model(bundle: Bundle, device: str, threads: int, *, beside: bool = False) -> Model:
    """A lower precision is kept only if the model's stored example shows it accurate enough on this card."""
    plain, _, precision = device.partition("+")
    if precision:
        with suppress(ModelError, DeviceError):
            model = Model(bundle, device=device, threads=threads, beside=beside)
            if replay_example(model) <= _LOW_PRECISION_TOLERANCE:
                return model
            model.close()
    model = Model(bundle, device=plain, threads=threads, beside=beside)
    if precision:
        reason = f"{precision} is not offered or not accurate enough on this card"
        LOG.warning("%s: %s, so float32 is used.", bundle.source, reason)
    elif device == "auto" and model.device == "cpu" and (cards := nvidia_cards()):
        name = cards[0].partition(",")[0]
        LOG.warning("the %s is not used, since CUDA does not work. %s", name, CUDA_FIX)
    return model


def start_copies(bundle: Bundle, device: str, threads: int, most: int) -> list[Model]:
    """A copy on each GPU that works, up to `most`, unless `device` names one of them or the CPU."""
    kind, plus, precision = device.replace("auto", "cuda").partition("+")
    copies: list[Model] = []
    with suppress(DeviceError):
        while kind in ("cuda", "webgpu") and len(copies) < most:
            copies.append(start_model(bundle, f"{kind}:{len(copies)}{plus}{precision}", threads, beside=True))
    return copies or [start_model(bundle, device, threads)]


def _require_loaded_as(model: Model, device: str, threads: int) -> None:
    loaded = parse_device(model.device)
    # "cuda" stands for whichever card the model is on.
    if device not in ("auto", loaded[0]) and parse_device(device) != loaded:
        raise UsageError(
            f"{model.bundle.source}: is loaded on {model.device}, and {device} was asked for. Give the "
            "device to load_model, or name the model here."
        )
    if threads not in (0, model.workers):
        raise UsageError(
            f"{model.bundle.source}: is loaded with {model.workers} threads, and {threads} were asked for. "
            "Give the number to load_model, or name the model here."
        )


def read_model(model: ModelName = None) -> Bundle:
    return read_bundle(locate(model))


def locate(model: ModelName = None) -> Path:
    """The folder or zip that `model` stands for."""
    if model is None:
        return _locate_default()
    if isinstance(model, str) and not _holds_model(Path(model)) and (named := named_models().get(model)):
        return named
    return _existing(os.fspath(model))


def named_models() -> dict[str, Path]:
    """Folders by name. An installed model wins, so that a new built-in one cannot change results."""
    return _models_in(built_in_folder()) | _models_in(installed_folder())


def is_safe_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def built_in_folder() -> Path:
    package = Path(__file__).parent
    # A wheel carries the models inside the package; a checkout keeps them beside it.
    return package / "builtin" if (package / "builtin").is_dir() else package.parent / "models"


def installed_folder() -> Path:
    return _home() / "models"


def default_file() -> Path:
    """Where `models use` keeps its choice: a name or an absolute path."""
    return _home() / "default-model.txt"


def _home() -> Path:
    import platformdirs

    chosen = os.environ.get("STRUCTNOISE_HOME")
    return Path(chosen).absolute() if chosen else platformdirs.user_data_path("structnoise", appauthor=False)


def _locate_default() -> Path:
    if chosen := os.environ.get("STRUCTNOISE_MODEL"):
        try:
            return locate(chosen)
        except ModelError as error:
            raise ModelError(f"STRUCTNOISE_MODEL names {error}") from error
    try:
        chosen = os.fsdecode(default_file().read_bytes()).rstrip("\r\n")
    except FileNotFoundError, NotADirectoryError:
        chosen = BUILT_IN_DEFAULT
    except (OSError, UnicodeError) as error:
        raise ModelError(f"{default_file()}: the default model's name cannot be read ({error}).") from error
    # Unlike an argument, a stored default must mean the same in every working directory.
    if named := named_models().get(chosen):
        return named
    if Path(chosen).is_absolute() and os.path.exists(chosen):  # noqa: PTH110
        return Path(chosen)
    raise ModelError(f"the default model {chosen!r} is gone. Choose one with `models use`. {_choices()}")


def _existing(given: str) -> Path:
    # Unlike Path's, this test says no to an empty path, and to one that is malformed or out of reach.
    if not os.path.exists(given):  # noqa: PTH110
        raise ModelError(f"{given or repr(given)}: no model has this name or path. {_choices()}")
    return Path(given)


def _choices() -> str:
    return f"Give a model's folder or zip, or one of: {', '.join(sorted(named_models()))}."


def _holds_model(path: Path) -> bool:
    return os.path.isfile(path / MANIFEST) or (os.path.isfile(path) and zipfile.is_zipfile(path))  # noqa: PTH113


def _models_in(folder: Path) -> dict[str, Path]:
    try:
        return {path.name: path for path in folder.iterdir() if is_safe_name(path.name) and path.is_dir()}
    except FileNotFoundError, NotADirectoryError:
        return {}
    except OSError as error:
        raise ModelError(f"{folder}: the folder of models cannot be read: {error.strerror}.") from error
