"""Writing measured tables into the manual."""

from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def write_table(page: str, table: str, marker: str = "measured") -> None:
    """Replace the text between the two comments named `marker` in `page` with `table`."""
    start, end = f"<!-- {marker} -->", f"<!-- end {marker} -->"
    text = (DOCS / page).read_text("utf-8")
    before, after = text.partition(start)[0], text.partition(end)[2]
    (DOCS / page).write_text(f"{before}{start}\n\n{table}\n\n{end}{after}", "utf-8")
