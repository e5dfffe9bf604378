"""The rows of a CSV or TSV file."""

import csv
import io
import re
from collections import Counter
from itertools import islice

from loglin.errors import DataError
from loglin.files.cells import Row, tidy

SEPARATORS = ",;\t|"
EXCEL_HINT = re.compile(r'"?sep=(.)"?(?=[\r\n])', re.IGNORECASE)
SAMPLED_LINES = 100


def decode(content: bytes | str, encoding: str) -> str:
    try:
        text = content if isinstance(content, str) else content.decode(encoding)
    except (UnicodeError, LookupError) as error:
        raise DataError(
            f"The file can't be read as {encoding} text: {error}. Name its encoding, such as "
            "encoding='cp1252' or encoding='utf-16' for Excel's text on Windows; or, if it is "
            "not text, pass format='excel' or format='parquet'."
        ) from None
    return text.removeprefix("\ufeff")


def find_separator(text: str) -> str:
    """The one that splits the most lines, and then splits them most evenly."""
    if hint := EXCEL_HINT.match(text):
        return hint[1]
    lines = list(islice(io.StringIO(text, newline=None), SAMPLED_LINES))
    unquoted = re.sub(r'"[^"]*"', "", "".join(lines)).split("\n")

    def merit(separator: str) -> tuple[int, int, int]:
        counts = Counter(line.count(separator) for line in unquoted if separator in line)
        usual, agreeing = counts.most_common(1)[0] if counts else (0, 0)
        return counts.total(), agreeing, usual

    return max(SEPARATORS, key=merit)


def delimited_rows(text: str, separator: str) -> list[Row]:
    # Strict, or a quote left open would swallow the rows after it.
    reader = csv.reader(
        io.StringIO(EXCEL_HINT.sub("", text, 1) if EXCEL_HINT.match(text) else text, newline=None),
        delimiter=separator,
        skipinitialspace=True,
        strict=True,
    )
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append(Row(line, list(map(tidy, cells))))
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"The row that starts in line {line} can't be read: {error}. Close its quotes, and "
            f"double any quote inside a value; or pass separator= if it is not {separator!r}."
        ) from None
    return rows
