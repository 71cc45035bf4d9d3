"""structnoise models: list, show, install, use, verify and pack."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from structnoise_infer.cli.display import print_json, say
from structnoise_infer.cli.options import Device, Json, Overwrite
from structnoise_infer.errors import StructnoiseError

if TYPE_CHECKING:
    from structnoise_infer.shipping import Verified

app = typer.Typer(no_args_is_help=True, help="List, inspect, pack and install frozen models.")

_WHICH = "A model's name, folder or zip."
AnyModel = Annotated[str | None, typer.Argument(help=f"{_WHICH} Default: the default model.")]


@app.command("list")
def list_(json: Json = False) -> None:
    """List the built-in and installed models. A star marks the default."""
    from structnoise_infer.shipping import list_models

    listed = list_models()
    if json:
        print_json(listed)
        return
    print_rows(
        [
            (
                f"{'*' if model.default else ' '} {model.name}",
                "built-in" if model.built_in else "installed",
                (model.fingerprint or "UNUSABLE")[:12],
                model.problem or model.notes.partition("\n")[0],
            )
            for model in listed
        ]
    )
    if not any(model.default for model in listed):
        say("The default model is none of these: see `structnoise models show`.")


@app.command()
def show(model: AnyModel = None, json: Json = False) -> None:
    """Show what a model was trained on, and for which detector."""
    from structnoise_infer.shipping import describe_model

    found = describe_model(model)
    if json:
        print_json(found)
        return
    manifest, training = found.manifest, found.manifest.training
    rows = {
        "name": found.name,
        "path": str(found.path),
        "fingerprint": found.fingerprint,
        "images": training.images,
        "noise from": training.noise_origin,
        "training": f"{training.preset}, {training.steps} steps in {training.minutes:.1f} minutes "
        f"on {training.device}",
        **manifest.detector_facts(found.pattern_shape),
        "made with": ", ".join(f"{name} {version}" for name, version in manifest.created_with.items()),
        "credit": manifest.credit,
        "notes": manifest.notes,
    }
    print_rows([row for row in rows.items() if row[1]])


@app.command()
def install(
    source: Annotated[Path, typer.Argument(help="A model's zip or folder.", readable=False)],
    name: Annotated[str | None, typer.Option(help="Default: the name of the zip or folder.")] = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Verify a model and install it, so that --model finds it by name."""
    from structnoise_infer.shipping import install_model

    installed = install_model(source, name=name, overwrite=overwrite, device=device)
    _report(installed, json)
    say(f"Installed at {installed.path}. `structnoise models use {installed.name}` makes it the default.")


@app.command()
def use(model: Annotated[str, typer.Argument(help=_WHICH)], json: Json = False) -> None:
    """Make a model the default."""
    from structnoise_infer.shipping import use_model

    found = use_model(model)
    say(f"The default model is now {found.name}, at {found.path}.")
    if chosen := os.environ.get("STRUCTNOISE_MODEL"):
        say(f"STRUCTNOISE_MODEL is set to {chosen}, and wins for as long as it is set.")
    if json:
        print_json(found)


@app.command()
def verify(model: AnyModel = None, device: Device = "auto", json: Json = False) -> None:
    """Check a model's hashes and replay its example on a device."""
    from structnoise_infer.shipping import verify_model

    _report(verify_model(model, device=device), json)


@app.command()
def pack(
    model: AnyModel = None,
    out: Annotated[
        Path | None, typer.Option(help="The zip to write. Default: NAME.zip, or NAME.bioimageio.zip.")
    ] = None,
    bioimageio: Annotated[
        bool, typer.Option("--bioimageio", help="Pack the one-pass network for BioImage.IO instead.")
    ] = False,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Write a model as one zip."""
    if bioimageio:
        try:
            from structnoise_train.bioimageio import pack_bioimageio
        except ImportError as error:
            raise StructnoiseError(
                f"--bioimageio needs structnoise's `bioimageio` extra: install it ({error})."
            ) from error
        path = pack_bioimageio(model, out, overwrite=overwrite)
        say(f"Wrote {path}. It has no fit check: it gives a picture even for data that does not fit.")
    else:
        from structnoise_infer.shipping import pack_model

        path = pack_model(model, out, overwrite=overwrite)
        say(f"Wrote {path}. `structnoise models install` installs it on another machine.")
    if json:
        print_json({"path": path})


def print_rows(rows: Sequence[tuple[str, ...]]) -> None:
    """Aligned columns on stdout. Others wrote a model's notes, so control characters are blanked."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    encoding = sys.stdout.encoding or "utf-8"
    for row in rows:
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        line = "".join(letter if letter.isprintable() else " " for letter in line).rstrip()
        typer.echo(line.encode(encoding, "backslashreplace").decode(encoding))


def _report(verified: Verified, json: bool) -> None:
    say(
        f"{verified.name}: the hashes hold, and the example replays on {verified.device} "
        f"within {verified.difference:.1g} noise sd."
    )
    if json:
        print_json(verified)
