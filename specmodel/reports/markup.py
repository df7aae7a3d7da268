"""Tables and text as HTML. Every piece of a user's text passes through `escape_text`."""

import html
from collections.abc import Iterable

from specmodel._utils.tables import Table
from specmodel._utils.text import Cell, escape_unprintable, format_cell

MAX_EXPANDED_ROWS = 30  # a table with more rows is initially collapsed
MAX_EXPANDED_TABLES = 3  # with more tables, all but the first are initially collapsed


def escape_text(text: str) -> str:
    return html.escape(escape_unprintable(text))


def format_element(tag: str, text: str, css_class: str | None = None) -> str:
    start_tag = f'{tag} class="{css_class}"' if css_class else tag
    return f"<{start_tag}>{escape_text(text)}</{tag}>"


def format_details(summary: str, content: str) -> str:
    """Return `content`, which is HTML, in a collapsed details element."""
    return f"<details>{format_element('summary', summary)}{content}</details>"


def format_table_html(table: Table) -> str:
    numeric_flags = [
        any(isinstance(cell, int | float) for cell in column)
        for column in zip(table.columns, *table.rows, strict=False)
    ]
    alignments = ["right" if is_numeric else "left" for is_numeric in numeric_flags]

    def format_row(tag: str, cells: Iterable[Cell]) -> str:
        pairs = zip(alignments, map(html.escape, map(format_cell, cells)), strict=False)
        return "<tr>" + "".join(
            f'<{tag} style="text-align:{alignment}">{text}</{tag}>' for alignment, text in pairs
        )

    head = f"<thead>{format_row('th', table.columns)}</thead>" * any(table.columns)
    body = "\n".join(format_row("td", cells) for cells in table.rows)
    caption = format_element("caption", table.title) * bool(table.title)
    # The classes keep Jupyter from reading $...$ in a name as mathematics.
    start_tag = '<div class="scroll tex2jax_ignore mathjax_ignore">'
    return f"{start_tag}<table>{caption}{head}<tbody>{body}</tbody></table></div>"


def format_tables_html(tables: list[Table]) -> str:
    parts = [
        format_details(
            f"{table.title or 'Table'} ({len(table.rows)} rows)", format_table_html(table)
        )
        if len(table.rows) > MAX_EXPANDED_ROWS
        else format_table_html(table)
        for table in tables
    ]
    if len(parts) > MAX_EXPANDED_TABLES:
        parts[1:] = [format_details(f"{len(parts) - 1} more tables", "".join(parts[1:]))]
    return "\n".join(parts)


def format_warnings_html(warnings: Iterable[str]) -> str:
    return "".join(
        format_element("p", f"Warning: {warning}", "warning tex2jax_ignore mathjax_ignore")
        for warning in warnings
    )


def format_notebook_html(tables: list[Table], warnings: Iterable[str]) -> str:
    return format_tables_html(tables) + format_warnings_html(warnings)
