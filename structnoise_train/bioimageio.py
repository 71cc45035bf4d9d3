"""The one-pass network as a BioImage.IO package, for Fiji and others. Needs onnx, but not torch."""

import hashlib
import io
import os
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx
from onnx import compose, helper, numpy_helper
from onnx.utils import Extractor

from structnoise_infer import catalog
from structnoise_infer.arrays import Array, Float32
from structnoise_infer.engine.denoising import Window, denoise_windows
from structnoise_infer.engine.example import TOLERANCE, replay_example, synthetic_image
from structnoise_infer.engine.model import ONE_PASS, Model
from structnoise_infer.engine.runtime import Graph
from structnoise_infer.errors import ModelError
from structnoise_infer.frozen.bundle import ENCODER
from structnoise_infer.frozen.manifest import Geometry, Manifest
from structnoise_infer.settings import Settings
from structnoise_infer.shipping import name_of, write_zip, zip_target
from structnoise_infer.tiling import round_up

_INPUT, _OUTPUTS = "noisy", ("denoised", "variance")
_WEIGHTS = "weights.onnx"
# The newest that Fiji's engine, onnxruntime 1.13.1, loads.
_IR_VERSION, _OPSET = 8, 17
# What opset 18 added to operators that the encoder uses, with the values that mean no change.
_NEWER_DEFAULTS = {"antialias": 0, "keep_aspect_ratio_policy": b"stretch"}

_CARD = """# {name}

The one-pass network of the structnoise model with fingerprint `{fingerprint}`.

**This package has no fit check.** It is right only for the detector, the settings and the kind of
specimen that it learned. On anything else it still gives a plausible picture, and that picture is wrong.

The input is one plane in the detector's own units, neither normalised nor turned. `denoised` is in the
same units, less an offset of {offset:.6g}. `variance` is in those units squared. The training
images ran from {low:.6g} to {high:.6g}. A pixel far outside that range keeps its value.

Trained on: {images}

{notes}

{credit}

## Validation

Run `structnoise check` on fresh dark frames, and `structnoise denoise --fast` on a typical scan, with
the model that this package came from. Both refuse data that does not fit.
"""


def pack_bioimageio(
    model: catalog.ModelName = None, out: str | os.PathLike[str] | None = None, *, overwrite: bool = False
) -> Path:
    """Write the package, by default as NAME.bioimageio.zip, if it reproduces `denoise --fast`."""
    path = catalog.locate(model)
    name = name_of(path)
    target = zip_target(f"{name}.bioimageio.zip" if out is None else out, path, overwrite=overwrite)
    loaded = catalog.load_model(path, device="cpu")
    if loaded.pattern is not None:
        raise ModelError(
            f"{path}: the model subtracts a fixed pattern, which needs each pixel's place on the sensor, "
            "and BioImage.IO tools do not pass that to a tile. Use `structnoise denoise` with this model."
        )
    if loaded.manifest.kind != "detector":
        raise ModelError(
            f"{path}: only a model that `train` made from scratch can be packed; this one needs steps "
            "outside its graph, or has no variance. Use `structnoise denoise` with it."
        )
    replay_example(loaded)
    wrapped = _wrap(onnx.load_from_string(loaded.bundle.file(ENCODER)), loaded.manifest)
    _lower(wrapped, path)
    weights, tensors = wrapped.SerializeToString(), _test_tensors(loaded)
    _compare(loaded, weights, tensors)

    files = {f"{key}.npy": _npy(tensor) for key, tensor in tensors.items()}
    files |= {_WEIGHTS: weights, "README.md": _card(name, loaded).encode()}
    # JSON is valid YAML.
    description = msgspec.json.encode(_describe(name, loaded.manifest.geometry, files))
    write_zip(target, {"rdf.yaml": msgspec.json.format(description), **files})
    return target


def _wrap(encoder: onnx.ModelProto, manifest: Manifest) -> onnx.ModelProto:
    """One input of any size, in the detector's units. Unlike `denoise`, it masks a bad pixel unfilled."""
    network = Extractor(onnx.shape_inference.infer_shapes(encoder)).extract_model(["image", "mask"], ONE_PASS)
    network = compose.add_prefix(network, "net_")
    norm, (floor, ceiling) = manifest.normalisation, manifest.normalisation.limits
    numbers = {
        "centre": norm.offset + norm.level,
        "level": norm.level,
        "kept": norm.offset - norm.removed,
        "scale": norm.scale,
        "scale2": norm.scale**2,
        "gain": norm.gain,
        "floor": floor,
        "ceiling": ceiling,
        "zero": 0,
    }
    indices = {"corner": [0, 0, 0, 0], "strides": [1, 1, *[manifest.geometry.stride] * 2]}
    constants = [numpy_helper.from_array(np.array(v, np.float32), key) for key, v in numbers.items()]
    constants += [numpy_helper.from_array(np.array(v, np.int64), key) for key, v in indices.items()]

    def node(result: str, operator: str, *inputs: str, **attributes: Any) -> onnx.NodeProto:
        return helper.make_node(operator, inputs, [result], name=result, **attributes)

    before = [
        node("centred", "Sub", _INPUT, "centre"),
        node("standard", "Div", "centred", "scale"),
        node("above", "GreaterOrEqual", "standard", "floor"),
        node("below", "LessOrEqual", "standard", "ceiling"),
        node("good", "And", "above", "below"),
        node("seen", "Where", "good", "standard", "zero"),
        node("present", "Cast", "good", to=onnx.TensorProto.FLOAT),
        node("shape", "Shape", _INPUT),
        node("negated", "Neg", "shape"),
        node("lacking", "Mod", "negated", "strides"),
        node("pads", "Concat", "corner", "lacking", axis=0),
        node("net_image", "Pad", "seen", "pads"),
        node("net_mask", "Pad", "present", "pads"),
    ]
    after = [
        node("cut_estimate", "Slice", "net_estimate", "corner", "shape"),
        node("cut_variance", "Slice", "net_variance", "corner", "shape"),
        node("chosen", "Where", "good", "cut_estimate", "standard"),
        node("scaled", "Mul", "chosen", "scale"),
        node("above_dark", "Add", "scaled", "level"),
        node("denoised", "Add", "above_dark", "kept"),
        node("signal", "Relu", "above_dark"),
        node("shot", "Mul", "signal", "gain"),
        node("noise_variance", "Add", "shot", "scale2"),
        node("scaled_variance", "Mul", "cut_variance", "scale2"),
        node("variance", "Where", "good", "scaled_variance", "noise_variance"),
    ]
    source, *results = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 1, "y", "x"])
        for name in (_INPUT, *_OUTPUTS)
    )
    nodes, weights = [*before, *network.graph.node, *after], [*constants, *network.graph.initializer]
    network.graph.CopyFrom(helper.make_graph(nodes, "structnoise", [source], results, weights))
    return network


def _lower(network: onnx.ModelProto, path: Path) -> None:
    """Declare the older versions. onnx's own converter has no way down from opset 18 for Pad or Resize."""
    for node in network.graph.node:
        for attribute in list(node.attribute):
            if _NEWER_DEFAULTS.get(attribute.name) == helper.get_attribute_value(attribute):
                node.attribute.remove(attribute)
    network.ir_version = _IR_VERSION
    del network.opset_import[:]
    network.opset_import.append(helper.make_opsetid("", _OPSET))
    try:
        onnx.checker.check_model(network)
    except onnx.checker.ValidationError as error:
        reason = " ".join(str(error).split())
        raise ModelError(f"{path}: its graph needs more than ONNX opset {_OPSET}: {reason}") from error


def _test_tensors(model: Model) -> dict[str, Float32]:
    """A made-up input, with the outputs that structnoise itself gives for it."""
    norm, side = model.manifest.normalisation, _sizes(model.manifest.geometry)[1]
    image = synthetic_image(norm, (side, side))
    noisy = image * np.float32(norm.scale) + np.float32(norm.offset + norm.level)
    (piece,) = denoise_windows(model, [Window.of(noisy)], Settings(fast=True))
    assert piece.variance is not None
    planes = noisy, piece.mean, piece.variance
    return {name: plane[None, None] for name, plane in zip((_INPUT, *_OUTPUTS), planes, strict=True)}


def _compare(model: Model, weights: bytes, tensors: dict[str, Float32]) -> None:
    graph = Graph(weights, f"{model.bundle.source}: the BioImage.IO graph", "cpu", 0)
    found = graph.run({_INPUT: tensors[_INPUT]}, _OUTPUTS)
    for power, name in enumerate(_OUTPUTS, 1):
        tolerance = TOLERANCE * model.manifest.normalisation.scale**power
        if not np.allclose(graph.fetch(found[name]), tensors[name], atol=tolerance):
            raise ModelError(f"{graph.name} does not reproduce the model's {name}, so nothing was written.")


def _sizes(geometry: Geometry) -> tuple[int, int]:
    """The halo and the smallest tile. Both are on the stride's grid, so that tiles leave no seams."""
    halo = round_up(max(geometry.halo, 1), geometry.stride)
    return halo, 2 * halo + geometry.stride


def _describe(name: str, geometry: Geometry, files: dict[str, bytes]) -> dict[str, object]:
    halo, smallest = _sizes(geometry)

    def file(source: str) -> dict[str, object]:
        return {"source": source, "sha256": hashlib.sha256(files[source]).hexdigest()}

    def tensor(key: str, description: str) -> dict[str, object]:
        axes: list[dict[str, object]] = [
            {"type": "batch", "size": 1},
            {"type": "channel", "channel_names": [key]},
        ]
        for axis in "yx":
            size: dict[str, object] = (
                {"size": {"min": smallest, "step": geometry.stride}}
                if key == _INPUT
                else {"size": {"tensor_id": _INPUT, "axis_id": axis}, "halo": halo}
            )
            axes.append({"type": "space", "id": axis, **size})
        return {
            "id": key,
            "description": description,
            "axes": axes,
            "data": {"type": "float32"},
            "test_tensor": file(f"{key}.npy"),
        }

    return {
        "type": "model",
        "format_version": "0.5.5",
        # The specification allows only these letters in a name.
        "name": "structnoise " + "".join(c if c.isascii() and c.isalnum() else "-" for c in name[:50]),
        "description": "Removes one detector's structured noise. No fit check: wrong on any other data.",
        "documentation": "README.md",
        "tags": ["denoising", "2d", "onnx"],
        "inputs": [tensor(_INPUT, "One plane in the detector's units.")],
        "outputs": [
            tensor("denoised", "The estimate in the detector's units, less any offset."),
            tensor("variance", "The expected squared error."),
        ],
        "weights": {"onnx": file(_WEIGHTS) | {"opset_version": _OPSET}},
    }


def _card(name: str, model: Model) -> str:
    manifest, norm = model.manifest, model.manifest.normalisation
    texts = {
        "name": name,
        "images": manifest.training.images,
        "notes": manifest.notes,
        "credit": manifest.credit,
    }
    return _CARD.format(
        fingerprint=model.bundle.fingerprint,
        offset=norm.removed,
        low=norm.low + norm.offset,
        high=norm.high + norm.offset,
        **{key: _as_text(text) for key, text in texts.items()},
    )


def _as_text(text: str) -> str:
    """Character references stay plain text in Markdown, and in any HTML that is made from it."""
    return "".join(f"&#{ord(letter)};" if letter in "&<>[]*_`#\\" else letter for letter in text)


def _npy(array: Array) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()
