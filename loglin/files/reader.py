"""From a path or an open file to a data frame."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Literal

import pandas as pd

from loglin.errors import DataError, ModelError
from loglin.files.binary import parquet_frame, workbook_rows
from loglin.files.delimited import decode, delimited_rows, find_separator
from loglin.files.headers import SIDES, catalogue_names, find_header
from loglin.files.kinds import Conventions
from loglin.files.layout import table_of

Source = str | os.PathLike[str] | IO[Any]
FORMATS = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], "excel"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
}


def read_matches(
    path: Source,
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
    format: Literal["csv", "excel", "parquet"] | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV, Excel or Parquet file as it was saved or typed.

    Most files need only the path. Where one can be read in two ways, the error names the place
    and the argument that settles it. A header that spells `home`, `away`, `home_score`,
    `away_score`, `home_tries` or `away_tries`, such as "Home Score", takes that name; any other
    stays as written.

    Args:
        path: A local path or an open file.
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
    """
    _check_arguments(header, skip, separator, decimal, format)
    content = _content(path)
    kind = format or _format_of(path)
    if kind == "csv":
        content = decode(content, encoding)
        separator = separator or find_separator(content)
        rows = delimited_rows(content, separator)
    elif isinstance(content, str):
        raise DataError("The file is open as text. Open it with mode 'rb', or pass its path.")
    elif kind == "excel":
        rows, separator = workbook_rows(content, sheet), None
    elif skip or header is not None:
        raise ModelError("A Parquet file has no lines. Drop header= and skip=.")
    else:
        cells = parquet_frame(content)
    if kind != "parquet":
        cells = table_of([row for row in rows if row.line not in skip], header, separator)

    names = catalogue_names(cells.columns, columns or {})
    cells = cells.set_axis(list(names.values()), axis=1)
    either = names | {name: name for name in names.values()}
    text = [either[find_header(name, either)] for name in _several(text)]
    conventions = Conventions(text, _several(missing), decimal, dayfirst, date_origin, separator)
    if kind == "parquet":
        return conventions.dated(cells)
    _refuse_rows_without_sides(cells)
    return conventions.typed(cells).reset_index(drop=True)


def _check_arguments(header: Any, skip: Any, separator: Any, decimal: Any, format: Any) -> None:
    names = isinstance(header, list | tuple) and any(header)
    lines = isinstance(skip, range) or (
        isinstance(skip, Collection) and all(map(pd.api.types.is_integer, skip))
    )
    character = isinstance(separator, str) and len(separator) == 1 and separator not in '"\r\n'
    checks = {
        "header= is a line number or a list of names": names or isinstance(header, int | None),
        "skip= is a list of line numbers": lines,
        "separator= is one character": character or separator is None,
        "decimal= is '.' or ','": decimal in (None, ".", ","),
        "format= is 'csv', 'excel' or 'parquet'": format in (None, "csv", "excel", "parquet"),
    }
    for rule, holds in checks.items():
        if not holds:
            raise ModelError(f"{rule}.")


def _content(path: Source) -> bytes | str:
    if isinstance(path, str) and "://" in path:
        raise DataError(f"{path!r} is a URL. Download the file and pass its path.")
    try:
        if isinstance(path, str | os.PathLike):
            return Path(path).expanduser().read_bytes()
        if hasattr(path, "read"):
            return path.read()
    except UnicodeError as error:
        raise DataError(f"The file can't be read: {error}. Open it with its encoding=.") from None
    except (OSError, ValueError) as error:
        raise DataError(f"The file can't be read: {error}.") from error
    raise DataError(f"read_matches takes a path or an open file, not {type(path).__name__}.")


def _format_of(path: Source) -> str:
    name = path if isinstance(path, str | os.PathLike) else str(getattr(path, "name", ""))
    return FORMATS.get(Path(name).suffix.lower(), "csv")


def _several(values: str | Collection[str]) -> list[str]:
    return [values] if isinstance(values, str) else list(map(str, values))


def _refuse_rows_without_sides(cells: pd.DataFrame) -> None:
    if all(side in cells for side in SIDES):
        lines = cells.index[(cells[list(SIDES)] == "").all(axis=1)].tolist()
        if lines:
            raise DataError(
                f"Line {lines[0]} names neither side. Complete it, or leave out such lines with "
                f"skip={lines[:20]}."
            )
