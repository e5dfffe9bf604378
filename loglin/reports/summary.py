"""A report that reads well in a terminal, a notebook and a paper."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from html import escape
from typing import Any, Protocol, runtime_checkable

import pandas as pd

from loglin.errors import ModelError
from loglin.reports.cells import Figure, text_rows
from loglin.reports.latex import TEXT_WIDTH, facts_piece, note_piece, paged, table_pieces

WIDTH = 96
STATISTIC = "statistic"


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """Print it, show it in a notebook, or call `to_latex`.

    Attributes:
        facts: Short statements, by heading.
        tables: The tables shown, by caption.
        notes: What a reader must know before using the numbers.
    """

    title: str
    facts: dict[str, str]
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        width = max(map(len, self.facts), default=0) + 2
        lines = [self.title, "=" * len(self.title)]
        lines += [_wrap(text, f"{name:<{width}}") for name, text in self.facts.items()]
        for caption, table in self.tables.items():
            lines += ["", caption, *_text_table(table)]
        notes = [_wrap(note, "* ") for note in self.notes]
        return "\n".join(lines + ([""] if notes else []) + notes)

    def __contains__(self, text: str) -> bool:
        return text in " ".join(repr(self).split())

    def _repr_html_(self) -> str:
        left = ' style="text-align: left"'
        facts = (
            f"<tr><th{left}>{escape(k)}</th><td{left}>{'<br>'.join(escape(v).splitlines())}</td></tr>"
            for k, v in self.facts.items()
        )
        parts = [f"<h4>{escape(self.title)}</h4>", f"<table>{''.join(facts)}</table>"]
        for caption, table in self.tables.items():
            head, *rows = ([escape(cell) for cell in row] for row in text_rows(table))
            body = "".join(
                f"<tr><th{left}>{r[0]}</th><td>{'</td><td>'.join(r[1:])}</td></tr>" for r in rows
            )
            parts.append(
                f"<p><b>{escape(caption)}</b></p><table><thead><tr><th>{'</th><th>'.join(head)}"
                f"</th></tr></thead><tbody>{body}</tbody></table>"
            )
        parts += [f"<p>{escape(note)}</p>" for note in self.notes]
        # Jupyter would typeset what lies between two dollar signs in the data.
        page = "".join(parts).replace("$", "<span>$</span>")
        return f'<div class="tex2jax_ignore mathjax_ignore">{page}</div>'

    def to_latex(
        self,
        digits: int = 3,
        *,
        caption: str | None = None,
        label: str | None = None,
        width: float = TEXT_WIDTH,
    ) -> str:
        """Its facts, tables and notes. The arguments are those of `ll.to_latex`."""
        pieces = [facts_piece(self.facts, width)] if self.facts else []
        for heading, table in self.tables.items():
            shown = heading.partition("; see ")[0] if len(self.tables) > 1 else ""
            pieces += table_pieces(table, digits, {}, width, shown)
        return paged(pieces + [note_piece(note, width) for note in self.notes], caption, label)


class Report:
    """Prints as its summary."""

    def summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


@runtime_checkable
class HasTable(Protocol):
    """A fit, or one estimate."""

    def tidy(self) -> pd.DataFrame: ...


def to_latex(
    table: pd.DataFrame | pd.Series | HasTable,
    digits: int = 3,
    *,
    caption: str | None = None,
    label: str | None = None,
    headers: Mapping[Any, str] | None = None,
    width: float = TEXT_WIDTH,
) -> str:
    """Any of loglin's tables as LaTeX that needs only the booktabs package, with names escaped.

    It fits the page: a wide table gets smaller type and then panels, and a long one is continued.
    Rows' numbers from 0, and a `group` that is 1 for all, are left out. Letters stay as they are,
    so a name such as Śląsk needs `fontenc` or LuaLaTeX, as it would in your text.

    Args:
        caption: As LaTeX. With it the result is a `table` float, and without it a bare `tabular`.
        label: For `\\ref`; it needs a caption.
        headers: Your own headers for some columns or the index, as LaTeX: `{"item": "Team"}`.
        width: That of your text, in points. The default is the article class's.

    Examples:
        >>> fit = ll.models.davidson(advantage="at_home").fit(ll.datasets.ice_hockey())
        >>> latex = ll.to_latex(fit.strengths()[:2], caption="Strengths", label="tab:strengths")
        >>> print(latex.splitlines()[2])
        \\caption{Strengths}\\label{tab:strengths}
    """
    if isinstance(table, HasTable) and not isinstance(table, pd.DataFrame | pd.Series):
        table = table.tidy()
    if not isinstance(table, pd.DataFrame | pd.Series):
        raise ModelError(
            "to_latex takes a table such as fit.table(); see also summary().to_latex()."
        )
    if isinstance(table, pd.Series) and table.index.name == STATISTIC:
        # Its values are of several kinds, and some are counts.
        row = {
            k: int(v) if k in ("matches", "needed") and v % 1 == 0 else v for k, v in table.items()
        }
        table = pd.DataFrame([row])
    return paged(table_pieces(pd.DataFrame(table), digits, headers or {}, width), caption, label)


def _text_table(table: pd.DataFrame) -> list[str]:
    rows = text_rows(table)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sides = [
        "<",
        *(
            ">" if all(isinstance(c, Figure) for c in own[1:]) else "<"
            for own in [*zip(*rows, strict=True)][1:]
        ),
    ]
    formats = [f"{side}{width}" for side, width in zip(sides, widths, strict=True)]
    return ["  ".join(map(format, row, formats)).rstrip() for row in rows]


def _wrap(text: str, lead: str) -> str:
    indent = " " * len(lead)
    leads = [lead] + [indent] * text.count("\n")
    return "\n".join(
        textwrap.fill(
            line, WIDTH, initial_indent=own, subsequent_indent=indent, break_on_hyphens=False
        )
        for own, line in zip(leads, text.split("\n"), strict=True)
    )
