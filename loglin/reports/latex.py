"""Tables as LaTeX that fits the page, with no package but booktabs."""

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from math import ceil
from numbers import Real
from typing import Any, NamedTuple

import pandas as pd

from loglin.errors import ModelError
from loglin.reports.cells import Figure, shown

SPECIALS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    # After a line break, LaTeX would read these as its arguments.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
} | {character: f"\\{character}" for character in "&%$#_{}"}
HEADERS = {
    "se": "SE",
    "quasi_se": "Quasi-SE",
    "p_value": "$p$",
    "z": "$z$",
    "df": "df",
    "sd": "SD",
    "aic": "AIC",
    "bic": "BIC",
    "rmse": "RMSE",
    "rps": "RPS",
}
# In points, and in lines of 10-point type, with room for a caption on the article class's page.
TEXT_WIDTH, PAGE_LINES = 345, 40
# Computer Modern's widths at 10 points, rounded up. Other characters have that of a capital.
WIDTHS = dict.fromkeys("il.,:;'![]", 2.8) | dict.fromkeys(" jf", 3.4) | dict.fromkeys("rst()I_", 4)
WIDTHS |= dict.fromkeys("0123456789aceogz/", 5) | dict.fromkeys("bdhknpquvxyJS", 5.6)
WIDTHS |= {"m": 8.4, "M": 9.2, "W": 10.3, "%": 8.4}


class Size(NamedTuple):
    """A size of type: its width and height beside those of 10 points, and a column's padding."""

    command: str
    width: float
    height: float
    padding: float


SIZES = [
    Size("", 1, 1, 6),
    Size(r"\small", 0.93, 0.92, 3),
    Size(r"\footnotesize", 0.86, 0.8, 2.5),
    Size(r"\scriptsize", 0.8, 0.67, 2),
]


class Piece(NamedTuple):
    """Something that no page break may part, and its height in lines."""

    code: str
    lines: float


class Column(NamedTuple):
    """Headers are LaTeX; `spans` is the one that it shares with its neighbours, if any."""

    spans: str
    header: list[str]
    cells: list[str]
    widths: list[float]
    kind: str
    width: float


def latex_text(text: str) -> str:
    return "".join(SPECIALS.get(character, character) for character in text)


def _width(text: str) -> float:
    if isinstance(text, Figure) and "e" in text:
        return 18 * text.count("e") + _width(str(text))
    return sum(WIDTHS.get(character, 7.8) for character in text)


def _cell(text: str) -> str:
    if not isinstance(text, Figure):
        return latex_text(" ".join(text.split()))
    code = re.sub(r"e([+-])0*(\d+)", r"\\times 10^{\1\2}", text.replace(" ", r"\ "))
    code = code.replace("{+", "{").replace("inf", r"\infty").replace("<", "{<}")
    return "--" if text == "NaN" else f"${code}$" if text else ""


def _column(
    names: Sequence[Any], is_ours: Sequence[bool], texts: list[str], own: Mapping, widest: float
) -> Column:
    """Only loglin's own names are reworded: the labels of items and outcomes stay as they are."""

    def header(name: Any, is_ours: bool, wraps: bool) -> list[str]:
        if name in own or (is_ours and name in HEADERS):
            return [str({**HEADERS, **own}[name])]
        text = "" if name is None else str(name)
        text = (text[:1].upper() + text[1:]).replace("_", " ") if is_ours else text
        room = max([*map(len, texts), 9]) if wraps else 200
        return [*map(latex_text, textwrap.wrap(text, room, break_long_words=False))] or [""]

    each = [header(*pair, False)[0] for pair in zip(names[:-1], is_ours, strict=False)]
    lines, widths = header(names[-1], is_ours[-1], True), [*map(_width, texts)]
    width = max([*widths, *(_width(re.sub(r"\\[a-z]+|[\\${}]", "", line)) for line in lines)])
    kind = "r" if texts and all(isinstance(text, Figure) for text in texts) else "l"
    cells = [*map(_cell, texts)]
    if kind == "l" and width > widest:
        # Long names may break anywhere that they have no space.
        cells = [
            r"\hspace{0pt}".join(map(latex_text, re.findall(r"\S{1,8}\s*", text))) for text in texts
        ]
        kind, width = "p", widest
    return Column(", ".join(each), lines, cells, widths, kind, width)


def table_pieces(
    table: pd.DataFrame, digits: int, headers: Mapping, width: float, heading: str = ""
) -> list[Piece]:
    if digits not in range(18):
        raise ModelError(f"digits is {digits!r}, but must be a whole number from 0 to 17.")
    if not (isinstance(width, Real) and float(width) >= 100):
        raise ModelError(f"width is {width!r}, but must be a number of points, from 100 up.")
    levels = [table.columns.get_level_values(k) for k in range(table.columns.nlevels)]
    for name in set(headers).difference(table.index.names, *levels):
        raise ModelError(f"headers names {name!r}, which is no column of the table.")
    if [*table.columns].count("group") == 1 and (table["group"] == 1).all():
        table = table.drop(columns="group")
    widest, labels = 0.45 * width / table.index.nlevels**0.5, []
    index = table.index
    is_numbered = isinstance(index, pd.RangeIndex) and index.identical(pd.RangeIndex(len(index)))
    for k, name in enumerate([] if is_numbered and table.shape[1] else table.index.names):
        texts = [*map(_label, table.index.get_level_values(k))]
        labels.append(_column([name], [True], texts, headers, widest))
    columns, is_ours = [], [name is None for name in table.columns.names]
    for name, values in table.items():
        names = name if table.columns.nlevels > 1 else [name]
        texts = [shown(value, names[-1], digits) for value in values]
        columns.append(_column(names, is_ours, texts, headers, widest))
    panels = [*_panels(labels, _widened(columns), width)]
    size = next((s for s in SIZES if all(_fits(own, s, width) for own in panels)), SIZES[-1])
    return [piece for panel in panels for piece in _continued(panel, size, heading)]


def _label(value: Any) -> str:
    return str(shown(value, None, 3)) if isinstance(value, pd.Timestamp) else str(value)


def _widened(columns: list[Column]) -> list[Column]:
    """So that each shared header has room."""
    found = []
    for spans, members in groupby(columns, lambda own: own.spans):
        each = list(members)
        extra = max(_width(spans) - sum(own.width for own in each), 0) / len(each)
        found += [own._replace(width=own.width + extra) for own in each]
    return found


def _fits(columns: Sequence[Column], size: Size, width: float) -> bool:
    return size.width * sum(own.width for own in columns) + 2 * size.padding * len(columns) <= width


def _panels(labels: list[Column], columns: list[Column], width: float) -> Iterator[list[Column]]:
    """As few as fit in type that is still easy to read; each repeats the rows' labels."""
    if _fits(labels + columns, SIZES[-1], width):
        yield labels + columns
        return
    panel = [*labels]
    for column in columns:
        if len(panel) > len(labels) and not _fits([*panel, column], SIZES[-2], width):
            yield panel
            panel = [*labels]
        panel.append(column)
    yield panel


def _continued(columns: list[Column], size: Size, heading: str) -> Iterator[Piece]:
    kinds = (
        rf"p{{{own.width * size.width:.0f}pt}}" if own.kind == "p" else own.kind for own in columns
    )
    depth = max(len(own.header) for own in columns)
    lines = [[""] * (depth - len(own.header)) + own.header for own in columns]
    head = [rf"\begin{{tabular}}{{{''.join(kinds)}}}", r"\toprule", *_shared_headers(columns)]
    head += [*map(_row, zip(*lines, strict=True)), r"\midrule"]
    rows = [
        Piece(
            _row([r"\raggedright " * (own.kind == "p") + own.cells[k] for own in columns]),
            max(ceil(1.3 * c.widths[k] / c.width) if c.kind == "p" else 1 for c in columns) or 1,
        )
        for k in range(len(columns[0].cells))
    ]
    for page in _pages(rows, (PAGE_LINES - 4) / size.height - depth) or [[]]:
        code = "\n".join([*head, *(row.code for row in page), r"\bottomrule", r"\end{tabular}"])
        if size.command:
            code = f"{{{size.command}\\setlength{{\\tabcolsep}}{{{size.padding:g}pt}}%\n{code}}}"
        title = f"\\textit{{{latex_text(heading)}}}\\par\\nopagebreak\\smallskip\\noindent\n"
        yield Piece(
            title * bool(heading) + code, size.height * (sum(row.lines for row in page) + depth) + 3
        )


def _row(cells: Sequence[str]) -> str:
    # A ragged cell takes \\ for a break of its own.
    return " & ".join(cells) + (r" \tabularnewline" if "raggedright" in cells[-1] else r" \\")


def _shared_headers(columns: list[Column]) -> list[str]:
    cells, rules, start = [], [], 1
    for spans, members in groupby(columns, lambda own: own.spans):
        count = len(list(members))
        cells.append(rf"\multicolumn{{{count}}}{{c}}{{{spans}}}")
        rules += [rf"\cmidrule(lr){{{start}-{start + count - 1}}}"] * bool(spans)
        start += count
    return [_row(cells), " ".join(rules)] if rules else []


def facts_piece(facts: Mapping[str, str], width: float) -> Piece:
    room, rows, lines = width - max(map(_width, facts)) - 26, [], 1.0
    for name, text in facts.items():
        each = [latex_text(line) for line in text.splitlines()]
        is_code = name in ("Formula", "Equations")
        each = [line.replace(r"\textasciitilde{}", r"$\sim$") for line in each] if is_code else each
        each = [re.sub(r"(?<=[(,:])(?=\S)", r"\\allowbreak{}", line) for line in each]
        rows.append(_row([latex_text(name), r"\raggedright " + r"\newline ".join(each)]))
        lines += sum(ceil(1.2 * _width(line) / room) for line in text.splitlines())
    return Piece(
        "\n".join([rf"\begin{{tabular}}{{lp{{{room:.0f}pt}}}}", *rows, r"\end{tabular}"]), lines
    )


def note_piece(note: str, width: float) -> Piece:
    code = rf"\parbox{{{width - 1:g}pt}}{{\raggedright\footnotesize {latex_text(note)}}}"
    return Piece(code, ceil(_width(note) / width) + 1)


def _pages(pieces: Sequence[Piece], most: float) -> list[list[Piece]]:
    pages: list[list[Piece]] = []
    for piece in pieces:
        if not pages or sum(own.lines for own in pages[-1]) + piece.lines > most:
            pages.append([])
        pages[-1].append(piece)
    return pages


def paged(pieces: Sequence[Piece], caption: str | None, label: str | None) -> str:
    if label is not None and (caption is None or re.search(r"[\\{}%#~]", label)):
        raise ModelError("A label needs a caption, and has none of LaTeX's special characters.")
    gap = "\n\n\\medskip\\noindent\n"
    if caption is None:
        return "\\noindent\n" * bool(pieces[1:]) + gap.join(piece.code for piece in pieces)
    caption, floats = re.sub(r"(?<!\\)[%&#]", r"\\\g<0>", caption), list[str]()
    for page in _pages(pieces, PAGE_LINES):
        title = rf"\caption{{{caption}}}" + rf"\label{{{label}}}" * (label is not None)
        if floats:
            title = r"\addtocounter{table}{-1}\caption[]{(continued)}"
        body = gap.join(piece.code for piece in page)
        floats.append(
            f"\\begin{{table}}[htbp]\n\\centering\n{title}\n\\smallskip\n{body}\n\\end{{table}}"
        )
        # LaTeX holds back only so many floats.
        floats[-1] += "\n\\clearpage" * (len(floats) % 10 == 0)
    return "\n\n".join(floats)
