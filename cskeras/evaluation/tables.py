"""Tables of scores for the terminal, Markdown, LaTeX and CSV, with users' names escaped."""

import csv
import io
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import rich.table
from rich.console import Console, Group
from rich.text import Text

from cskeras.io.atomic import atomic_write
from cskeras.io.paths import check_suffix
from cskeras.io.text import (
    escape_control_characters,
    escape_csv,
    escape_markdown,
    format_markdown_table,
)
from cskeras.types import PathLike

MAX_TEXT_WIDTH = 200
LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    # After `\\` or a rule, `[` and `*` would start an option.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "×": r"$\times$",
    }
)


@dataclass(frozen=True)
class Table:
    """Plain-text cells, in sections of rows. The first `label_count` columns are left-aligned."""

    title: str
    header: list[str]
    sections: list[list[list[str]]]
    notes: list[str]
    label_count: int = 1

    def to_markdown(self) -> str:
        rows = [row for section in self.sections for row in section]
        parts = [escape_markdown(self.title), format_markdown_table(self.header, rows)]
        return "\n\n".join([*parts, *map(escape_markdown, self.notes)]) + "\n"

    def to_latex(self) -> str:
        def format_row(row: list[str]) -> str:
            cells = (escape_control_characters(cell).translate(LATEX_ESCAPES) for cell in row)
            return " & ".join(cells) + r" \\"

        lines = [f"% {escape_control_characters(text)}" for text in (self.title, *self.notes)]
        alignment = ("l" * self.label_count).ljust(len(self.header), "r")
        lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", format_row(self.header)]
        for section in self.sections:
            lines += [r"\midrule", *map(format_row, section)]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])

    def __rich__(self) -> Group:
        table = rich.table.Table()
        for index, name in enumerate(self.header):
            is_label = index < self.label_count
            table.add_column(
                _to_text(name), justify="left" if is_label else "right", overflow="fold"
            )
        for section in self.sections:
            for row in section:
                table.add_row(*map(_to_text, row))
            table.add_section()
        return Group(_to_text(self.title), table, *map(_to_text, self.notes))

    def __str__(self) -> str:
        buffer = io.StringIO()
        Console(file=buffer, width=MAX_TEXT_WIDTH, force_jupyter=False).print(self)
        return buffer.getvalue()


def format_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return CSV in which no text cell is a spreadsheet formula."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(
        [escape_csv(cell) if isinstance(cell, str) else cell for cell in row]
        for row in (header, *rows)
    )
    return buffer.getvalue()


def replace_infinity(value: Any) -> Any:
    """Return nested dicts and lists with None for infinity, which JSON lacks."""
    if isinstance(value, dict):
        return {key: replace_infinity(item) for key, item in value.items()}
    if isinstance(value, list):
        return [replace_infinity(item) for item in value]
    return None if value == math.inf else value


def save_text(path: PathLike, formatters: Mapping[str, Callable[[], str]], content: str) -> None:
    """Write the text of the formatter for the suffix of `path`; `content` names it in errors."""
    check_suffix(path, list(formatters), content)
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(formatters[Path(path).suffix.lower()](), "utf-8")


def _to_text(text: str) -> Text:
    return Text(escape_control_characters(text))
