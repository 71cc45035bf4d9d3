"""A growing file of past checks, one JSON object a line, in which slow drift shows."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec

from structnoise_infer.errors import OutputError
from structnoise_infer.publishing import writing
from structnoise_infer.verdict import Status

_START = b'{"time":'


class PastCheck(msgspec.Struct, frozen=True):
    """One check. `fingerprint` is the model's hash."""

    time: datetime
    model: str
    fingerprint: str
    inputs: list[str]
    channel: int | None
    status: Status
    problems: tuple[str, ...]
    figures: dict[str, float]


def read_history(path: Path) -> list[PastCheck]:
    """The records in a file, which need not exist. A line that a crash cut short is skipped."""
    with writing(path):
        if not path.exists():
            return []
        with path.open("rb") as stream:
            start = stream.read(len(_START))
            if not _START.startswith(start):
                raise OutputError(f"{path}: this file is not a history of checks. Give another name.")
            lines = (start + stream.read()).splitlines()
    records = []
    for line in lines:
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            records.append(msgspec.json.decode(line, type=PastCheck))
    return records


def append(path: Path, record: PastCheck) -> None:
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as stream:
            stream.seek(max(0, stream.tell() - 1))
            gap = b"" if stream.read(1) in (b"", b"\n") else b"\n"
            stream.write(gap + msgspec.json.encode(record) + b"\n")
