"""From a path or an open file to a data frame."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from loglin.data import formats
from loglin.data.headers import catalogue_names, find_header
from loglin.data.sheet_layout import Layout
from loglin.data.values import Conventions
from loglin.errors import DataError, ModelError


def read_matches(
    path: formats.Source,
    *,
    columns: Mapping[str, str] | None = None,
    sheet: str | None = None,
    header: int | Sequence[str] | None = None,
    skip: Collection[int] = (),
    text: str | Collection[str] = (),
    missing: str | Collection[str] = (),
    separator: str | None = None,
    decimal: Literal[".", ","] | None = None,
    dayfirst: bool | None = None,
    date_origin: str | None = None,
    encoding: str = "utf-8",
    format: Literal["csv", "excel", "parquet", "jsonl"] | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV, Excel, Parquet or JSON Lines file as it was saved or typed.

    Most files need only the path. Where one can be read in two ways, the error names the place
    and the argument that settles it. A header that spells `home`, `away`, `home_score`,
    `away_score`, `home_tries` or `away_tries`, such as "Home Score", takes that name; any other
    stays as written.

    Args:
        path: A local path, which is unpacked if it ends in .gz, .bz2 or .xz; or an open file.
        columns: The file's header for each name wanted, as in `{"home": "HomeTeam"}`.
        sheet: The name of the sheet, in a workbook that has several.
        header: The header's line, counting from 1; or the names, for a file with no header.
        skip: Lines to leave out, such as totals and notes, counting from 1.
        text: Columns to keep as text.
        missing: Further values that mean "unknown", in any column but `home` and `away`.
        separator: The character between fields. By default a comma, semicolon, tab or bar.
        decimal: The decimal mark. By default the file's numbers must show it.
        dayfirst: Whether 01/02/2024 is in February. By default the column must show it.
        date_origin: Day 0, for dates saved as a count of days.
        encoding: The encoding of a text file.
        format: The kind of file, where its name doesn't say.

    Returns:
        The rows in the file's order, with numbers, truth values and dates as such.

    Raises:
        DataError: If the file is unreadable or ambiguous.
        LimitError: If it is too large.

    Examples:
        >>> with open("results.csv", "w") as file:
        ...     print("Home;Away;Score\\nBath;Sale;24-17", file=file)
        >>> ll.read_matches("results.csv")
           home  away  Score
        0  Bath  Sale  24-17
    """
    _check_arguments(header, skip, separator, decimal, format)
    content, kind = formats.load(path)
    kind, missing, fields = format or kind, _several(missing), None
    if kind in ("parquet", "jsonl") and (len(skip) or header is not None):
        raise ModelError("Parquet and JSON Lines name their own columns. Drop header= and skip=.")
    if kind == "csv":
        decoded = formats.decode(content, encoding)
        cells, fields, separator = formats.delimited_cells(decoded, separator)
    elif kind == "jsonl":
        cells = formats.json_lines_frame(formats.decode(content, encoding))
    elif isinstance(content, str):
        raise DataError("The file is open as text. Open it with mode 'rb', or pass its path.")
    elif kind == "excel":
        cells, separator = formats.workbook_cells(content, sheet), None
        fields = np.full(len(cells), cells.shape[1])
    else:
        cells = formats.parquet_frame(content)
    if cells.columns.empty:
        raise DataError("The file is empty. Save or export it again.")

    if fields is None:
        names = catalogue_names(cells.columns, columns or {})
    else:
        table = Layout(cells, fields).table(header, skip, columns or {}, missing)
        names = {written: column.name for written, column in table.items()}
    either = names | {name: name for name in names.values()}
    text = [either[find_header(name, either)] for name in _several(text)]
    conventions = Conventions(text, missing, decimal, dayfirst, date_origin, separator)
    if fields is None:
        return conventions.dated(cells.set_axis(list(names.values()), axis=1))
    return conventions.typed(table.values())


def _check_arguments(header: Any, skip: Any, separator: Any, decimal: Any, format: Any) -> None:
    names = isinstance(header, list | tuple) and any(header)
    lines = isinstance(skip, range) or (
        isinstance(skip, Collection) and all(map(pd.api.types.is_integer, skip))
    )
    character = isinstance(separator, str) and len(separator) == 1 and separator not in '"\r\n'
    kinds = (None, "csv", *formats.FORMATS.values())
    checks = {
        "header= is a line number or a list of names": names or isinstance(header, int | None),
        "skip= is a list of line numbers": lines,
        "separator= is one character": character or separator is None,
        "decimal= is '.' or ','": decimal in (None, ".", ","),
        "format= is 'csv', 'excel', 'parquet' or 'jsonl'": format in kinds,
    }
    for rule, holds in checks.items():
        if not holds:
            raise ModelError(f"{rule}.")


def _several(values: str | Collection[str]) -> list[str]:
    return [values] if isinstance(values, str) else list(map(str, values))
