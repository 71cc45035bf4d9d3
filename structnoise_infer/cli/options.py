"""Options that several commands share."""

from typing import Annotated

import typer

Model = Annotated[
    str | None,
    typer.Option(
        "--model",
        metavar="MODEL",
        help="A model's name, folder or zip. Default: STRUCTNOISE_MODEL, then the one set by `models use`, "
        "then `general`.",
    ),
]
Device = Annotated[
    str, typer.Option(metavar="D", help="auto, cpu, cuda[:N] or webgpu[:N]; a GPU may add +float16 or +tf32.")
]
Axes = Annotated[
    str | None,
    typer.Option(metavar="AXES", help="The stored axes in order, such as ZYX, to override the file's."),
]
Stack = Annotated[
    bool,
    typer.Option(
        "--stack", help="Read each folder or glob of slices (for watch, each subfolder) as one image."
    ),
]
Dataset = Annotated[
    str | None, typer.Option(metavar="NAME", help="The array to read in an HDF5 or .npz file.")
]
Partial = Annotated[
    bool, typer.Option("--partial", help="Take the planes of an acquisition that was stopped.")
]
Channel = Annotated[int | None, typer.Option(min=0, metavar="N", help="The channel to use, counted from 0.")]
Origin = Annotated[
    tuple[int, int] | None,
    typer.Option(metavar="ROW COLUMN", help="The frames' corner within the darks, for a fixed pattern."),
]
Seed = Annotated[int, typer.Option(min=0, metavar="N", help="Seeds every random draw.")]
Json = Annotated[bool, typer.Option("--json", help="Write the outcome to stdout as JSON.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what structnoise wrote there earlier.")]
