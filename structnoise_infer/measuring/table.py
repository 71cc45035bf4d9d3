"""Measurements as CSV."""

import csv
import io
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path

from structnoise_infer.errors import OutputError, UsageError
from structnoise_infer.measuring.regions import Measurement
from structnoise_infer.ownership import FileKind
from structnoise_infer.paths import PathLike
from structnoise_infer.publishing import publishing, reserve

_COLUMNS = rb"label,(series,)?(t,)?(c,)?(z,)?pixels,mean,sd,low,high,fit\n"
TABLE = FileKind.starting("a table of measurements", _COLUMNS)


def csv_lines(rows: Iterable[Measurement]) -> Iterator[str]:
    """A header, and a line for each row. Only the axes that the scan has get a column."""
    writer, buffer = None, io.StringIO()
    for row in rows:
        cells = {name: f"{one:.8g}" if isinstance(one, float) else one for name, one in asdict(row).items()}
        if writer is None:
            columns = [name for name, one in cells.items() if one is not None]
            writer = csv.DictWriter(buffer, columns, extrasaction="ignore", lineterminator="\n")
            writer.writeheader()
        writer.writerow(cells)
        yield buffer.getvalue()
        buffer.seek(0)
        buffer.truncate()


def write_csv(rows: Iterable[Measurement], path: PathLike, *, overwrite: bool = False) -> None:
    """The file gets its name only when it is whole. Only an earlier table is ever replaced."""
    path = Path(path)
    if path.suffix.lower() in (".xls", ".xlsx", ".ods"):
        raise UsageError(f"{path}: the table is CSV, which spreadsheets open. Name it {path.stem}.csv.")
    reserve(path, TABLE)
    if path.exists() and not overwrite:
        raise OutputError(f"{path}: exists. Replace it with --overwrite, or choose another --out.")
    with publishing(path, TABLE) as partial, partial.open("w", encoding="utf-8", newline="") as stream:
        stream.writelines(csv_lines(rows))
