"""structnoise demo and structnoise doctor."""

from pathlib import Path
from typing import Annotated

import typer

from structnoise_infer.cli.display import print_json, say
from structnoise_infer.cli.models import print_rows
from structnoise_infer.cli.options import Device, Json

app = typer.Typer()


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="The folder to fill.")] = Path("structnoise-demo"),
    device: Device = "auto",
    json: Json = False,
) -> None:
    """Make up a striped scan and denoise it with the general model."""
    from structnoise_infer.demo import run_demo

    found = run_demo(out, device=device)
    say(
        f"PSNR rose from {found.psnr_before:.1f} to {found.psnr_after:.1f} dB, "
        f"a gain of {found.psnr_after - found.psnr_before:.1f} dB, on {found.device}."
    )
    say(f"  scan     {found.scan}\n  result   {found.result}\n  picture  {found.picture}")
    say("Try your own: structnoise denoise scan.tif. A model from `structnoise train` does better.")
    if json:
        print_json(found)


@app.command()
def doctor(json: Json = False) -> None:
    """Show versions, try each device, and say how to mend what is broken."""
    from structnoise_infer.doctor import diagnose

    found = diagnose()
    if json:
        print_json(found)
    else:
        rows = [*found.versions.items(), ("NVIDIA cards", "; ".join(found.nvidia_cards) or "none found")]
        rows += [
            (trial.device, trial.reason or f"works: the example is within {trial.difference:.1g} noise sd")
            for trial in found.devices
        ]
        print_rows([*rows, ("default model", found.default_model or "unusable")])
    for problem in found.problems:
        say(f"error: {problem}")
    if found.problems:
        raise typer.Exit(1)
