"""Torch checkpoints: written whole or not at all, and read without running any pickled code."""

import io
import pickle
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch

from structnoise_infer.errors import InputError
from structnoise_infer.ownership import FileKind
from structnoise_infer.publishing import publishing

FORMAT_VERSION = 1
# torch writes a zip that starts with the pickled keys, uncompressed. So one that is cut short is known too.
_START = rb"PK\x03\x04.{0,200}format_version.{0,24}"
CHECKPOINT = FileKind.starting("a checkpoint", _START + b"record")
NOISE_MODEL = FileKind.starting("a noise model", _START + b"config")


def save_checkpoint(path: Path, content: dict[str, Any], kind: FileKind = CHECKPOINT) -> None:
    # Through a buffer, so that a full disk is an OSError and not one of torch's RuntimeErrors.
    buffer = io.BytesIO()
    torch.save({"format_version": FORMAT_VERSION, **content}, buffer)
    with publishing(path, kind) as partial:
        partial.write_bytes(buffer.getbuffer())


def load_checkpoint(path: Path) -> dict[str, Any]:
    try:
        content = torch.load(io.BytesIO(path.read_bytes()), map_location="cpu", weights_only=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}.") from error
    except (pickle.UnpicklingError, RuntimeError, EOFError, ValueError, LookupError) as error:
        raise InputError(f"{path}: not a structnoise checkpoint, or a damaged one.") from error
    if not isinstance(content, dict) or not isinstance(content.get("format_version"), int):
        raise InputError(f"{path}: not a structnoise checkpoint.")
    if content["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path}: written by a newer structnoise. Upgrade to read it.")
    return content


@dataclass(frozen=True)
class SavedNoise:
    """What `train_noise` writes. `frames` are the darks as they were read, or the `repeats`."""

    config: dict[str, Any]
    weights: dict[str, torch.Tensor]
    offset: float
    scale: float
    frames: list[torch.Tensor]
    repeats: bool


def save_noise_model(path: Path, saved: SavedNoise) -> None:
    save_checkpoint(path, vars(saved), NOISE_MODEL)


def load_noise_model(path: Path) -> SavedNoise:
    content = load_checkpoint(path)
    try:
        return SavedNoise(**{field.name: content[field.name] for field in fields(SavedNoise)})
    except KeyError as error:
        raise InputError(f"{path}: not a noise model. Give the file that `train-noise` wrote.") from error
