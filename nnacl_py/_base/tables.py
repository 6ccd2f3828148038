"""Tables as text, and as HTML for notebooks."""

import html
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple


def _aligned(rows: Sequence[Sequence[str]], text_columns: int) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = [
        "  ".join(
            cell.ljust(w) if i < text_columns else cell.rjust(w)
            for i, (cell, w) in enumerate(zip(row, widths))
        ).rstrip()
        for row in rows
    ]
    return "\n".join([lines[0], "-" * (sum(widths) + 2 * len(widths) - 2), *lines[1:]])


class Table(NamedTuple):
    rows: Sequence[Sequence[str]]  # the first is the header
    text_columns: int  # the rest are numbers, and align to the right
    notes: Sequence[str] = ()  # lines below

    def as_text(self) -> str:
        rows = [[printable(cell) for cell in row] for row in self.rows]
        below = ["", *self.notes] if self.notes else []
        return "\n".join([_aligned(rows, self.text_columns), *below])

    def as_html(self) -> str:
        def line(tag: str, row: Sequence[str]) -> str:
            sides = ["left"] * self.text_columns + ["right"] * len(row)
            cells = (
                f'<{tag} style="text-align: {side}">{html.escape(printable(cell))}</{tag}>'
                for side, cell in zip(sides, row)
            )
            return f"<tr>{''.join(cells)}</tr>"

        head, body = line("th", self.rows[0]), "\n".join(line("td", row) for row in self.rows[1:])
        notes = "".join(f"<div>{html.escape(note)}</div>" for note in self.notes)
        # The classes keep notebooks from reading dollar signs as mathematics.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<table><thead>{head}</thead>\n<tbody>{body}</tbody></table>{notes}</div>"
        )


def printable(text: str, kept: str = "") -> str:
    """Makes a text safe to print.

    A folder's name may hold line breaks, a terminal's codes, or bytes that are no UTF-8.
    """
    unsafe = ("Cc", "Cs", "Zl", "Zp")
    if text.rstrip(kept).isprintable():  # as nearly all is
        return text
    return "".join(
        ascii(c)[1:-1] if unicodedata.category(c) in unsafe and c not in kept else c for c in text
    )


class Tabular:
    """Prints as a table, and shows as one in a notebook."""

    def _table(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._table().as_text()

    def _repr_html_(self) -> str:
        return self._table().as_html()
