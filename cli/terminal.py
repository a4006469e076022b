"""Lines and tables on standard output. Text from the data is never markup, and never a terminal code."""

import re
from collections.abc import Collection, Iterable, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

# Rich would cut or fold cells to fit the screen, and takes a pipe to be 80 columns wide.
_UNLIMITED_WIDTH = 1_000_000
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")  # all but the line break

Cell = str | int | None


def printable(text: str) -> str:
    return _CONTROL_CHARACTERS.sub(" ", text)


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[Cell]], figures: Collection[str] = ()) -> None:
    """Each row is one line, however long. The columns named in `figures` are aligned to the right."""
    columns = [Column(_text(name), justify="right" if name in figures else "left", no_wrap=True) for name in header]
    grid = Table(*columns, box=None, padding=(0, 0, 0, 2))
    for row in rows:
        grid.add_row(*map(_text, row))
    console = Console(width=_UNLIMITED_WIDTH)
    for segments in console.render_lines(grid, pad=False):
        line = Text.assemble(*(Text(segment.text, segment.style or "") for segment in segments))
        line.rstrip()  # on a narrow screen, padding would fold into blank lines
        console.print(line, soft_wrap=True)


def _text(cell: Cell) -> Text:
    if isinstance(cell, int):
        return Text(f"{cell:,}")
    return Text(printable(cell or "").replace("\n", " "))
