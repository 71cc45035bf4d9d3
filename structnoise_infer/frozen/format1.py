"""Manifests of format 1, which state neither their kind nor their inputs."""

from typing import Any


def upgrade(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields of a manifest of format 1, with those that format 2 added."""
    training = fields.get("training")
    training = training if isinstance(training, dict) else {}
    if training.get("noise_source") == "simulation":
        kind = "wiener"
    elif fields.get("blend") is None:
        kind = "kspace" if fields.get("kspace_decay") else "pairs"
    else:
        kind = "banded" if str(training.get("preset")).endswith("from a general model") else "detector"
    return fields | {"kind": kind, "inputs": {}}
