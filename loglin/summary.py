"""A report that reads well in a terminal, a notebook and a paper."""

import re
import textwrap
from dataclasses import dataclass, field
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from loglin.errors import ModelError

WIDTH = 96
LATEX_SPECIALS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a line break, LaTeX would read these as its arguments.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
} | {character: f"\\{character}" for character in "&%$#_{}"}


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
            head, *rows = ([escape(cell) for cell in row] for row in _cells(table))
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

    def to_latex(self) -> str:
        """Its tables and notes, for a document that loads the booktabs package."""
        return "\n\n".join([*map(to_latex, self.tables.values()), *map(latex_text, self.notes)])


class Report:
    """Prints as its summary."""

    def summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def to_latex(table: pd.DataFrame | pd.Series, digits: int = 3) -> str:
    """Any of loglin's tables as a booktabs `tabular`, with names escaped."""
    if not isinstance(table, pd.DataFrame | pd.Series):
        raise ModelError(
            "to_latex takes a table such as fit.table(); see also summary().to_latex()."
        )
    if digits not in range(18):
        raise ModelError(f"digits is {digits!r}, but must be a whole number from 0 to 17.")
    table = pd.DataFrame(table)
    head, *rows = (" & ".join(map(_latex_cell, row)) + r" \\" for row in _cells(table, digits))
    begin = rf"\begin{{tabular}}{{l{'r' * table.shape[1]}}}"
    return "\n".join(
        [begin, r"\toprule", head, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
    )


def latex_text(text: str) -> str:
    return "".join(LATEX_SPECIALS.get(character, character) for character in text)


def _latex_cell(text: str) -> str:
    if isinstance(text, _Number):
        text = re.sub(r"e([+-])0*(\d+)", r" \\times 10^{\1\2}", text).replace("{+", "{")
        return "--" if text == "NaN" else f"${text}$".replace("inf", r"\infty")
    return latex_text(text)


class _Number(str):
    """Formatted text that came from a number, and not from the user's data."""


def _cells(table: pd.DataFrame, digits: int = 3) -> list[list[str]]:
    """The header and the rows as text, with the index first."""
    labels = [", ".join(map(str, k)) if isinstance(k, tuple) else str(k) for k in table.index]
    columns = [[str(table.index.name or ""), *labels]]
    for name, column in table.items():
        columns.append([str(name), *(_format(value, name, digits) for value in column)])
    return [list(row) for row in zip(*columns, strict=True)]


def _format(value: Any, column: Any, digits: int) -> str:
    if value is pd.NA or (isinstance(value, float) and np.isnan(value)):
        return _Number("NaN")
    if isinstance(value, bool) or not isinstance(value, int | float | np.number):
        return str(value)
    if not isinstance(value, float | np.floating):
        return _Number(value)
    value, smallest = float(value), 10.0**-digits
    if column == "p_value" and value < smallest:
        return _Number(f"<{smallest:.{digits}f}")
    # A coefficient can be tiny because of its units; anything else that small is 0.
    has_units = column in ("estimate", "se", "lower", "upper")
    if abs(value) >= 1e7 or (has_units and 1e-14 < abs(value) < smallest):
        return _Number(f"{value:.{max(digits - 1, 0)}e}")
    return _Number(f"{value:z.{digits}f}")


def _text_table(table: pd.DataFrame) -> list[str]:
    rows = _cells(table)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    sides = ["<", *("<" if kind.kind == "O" else ">" for kind in table.dtypes)]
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
