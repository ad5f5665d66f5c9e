"""Escaping of users' text for terminals, CSV and Markdown."""

import re


def escape_control_characters(text: str) -> str:
    """Escape control characters and undecodable bytes, which a terminal would interpret."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def escape_csv(text: str) -> str:
    """Escape a cell that a spreadsheet would evaluate as a formula."""
    text = escape_control_characters(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def escape_markdown(text: str) -> str:
    """Escape whatever Markdown would parse as a link, HTML, emphasis or a column."""
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", escape_control_characters(text))


def format_markdown_table(header: list[str], rows: list[list[str]]) -> str:
    """Return a table of plain-text cells."""
    lines = [
        [escape_markdown(cell) for cell in row] for row in (header, ["---"] * len(header), *rows)
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
