"""The pieces of Markdown that the generated pages share."""

from collections.abc import Iterable, Sequence


def notice(source: str) -> str:
    return f"<!-- Made from {source} by `python -m manual`. Edit the code, and not this page. -->"


def page(blocks: Iterable[str]) -> str:
    """Join the blocks that are not empty."""
    return "\n\n".join(filter(None, blocks)) + "\n"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Make a table, or nothing if there are no rows."""
    return "\n".join([_row(header), "|---" * len(header) + "|", *map(_row, rows)]) if rows else ""


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"
