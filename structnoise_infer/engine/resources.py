"""What a caller lends to the engine, which starts no thread of its own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol


class Map(Protocol):
    """Like the built-in `map`, and in the same order, but perhaps on several cores."""

    def __call__[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item], /
    ) -> Iterator[Result]: ...


@dataclass(frozen=True)
class Resources:
    """The encoder runs on `threads` cores, and the decoder's pieces go through `map`.

    Neither changes a result. `check` is called often during long work, and may raise to end it.
    """

    threads: int = 1
    map: Map = map
    check: Callable[[], None] = lambda: None


SERIAL = Resources()
