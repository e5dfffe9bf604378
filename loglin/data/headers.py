"""Headers stay as written, except where they spell a name that the catalogue reads."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from loglin.data.columns import tidy
from loglin.data.table import listing, suggest
from loglin.errors import DataError

SIDES = ("home", "away")
SCORES = ("home_score", "away_score")
COUNTS = (*SCORES, "home_tries", "away_tries")


def catalogue_names(headers: Iterable[Any], columns: Mapping[str, str]) -> dict[str, str]:
    """The name that each header goes by."""
    written = [tidy(str(header)) for header in headers]
    if repeated := [header for header, count in Counter(written).items() if count > 1]:
        places = [at for at, header in enumerate(written, start=1) if header == repeated[0]]
        raise DataError(
            f"Columns {listing(places)} are each called {repeated[0]!r}. Rename one in the file, "
            "or name them all with header=[...] and leave out the file's header with skip=."
        )
    for name, header in columns.items():
        if name in written and not spellings(header, written):
            raise DataError(
                f"There is no column {header!r}. columns= maps the name you want to the file's "
                f"header, as in {{'home': 'HomeTeam'}}. The headers are {listing(written)}."
            )
    renamed = {find_header(header, written): name for name, header in columns.items()}
    if len(renamed) < len(columns):
        raise DataError(f"columns={dict(columns)} names one header twice. Give each one name.")
    for name in (*SIDES, *COUNTS):
        spelt = [header for header in spellings(name, written) if header not in renamed]
        if name not in columns and len(spelt) > 1:
            raise DataError(
                f"The headers {listing(spelt)} could each be {name!r}. Choose one, as in "
                f"columns={{{name!r}: {spelt[0]!r}}}."
            )
        if name not in columns and spelt:
            renamed[spelt[0]] = name
    for header in written:
        if header in columns and header not in renamed:
            raise DataError(
                f"The file has a column {header!r} as well as {columns[header]!r}. Rename it too: "
                f"add {'old_' + header!r}: {header!r} to columns=."
            )
    return {header: renamed.get(header, header) for header in written}


def find_header(name: str, headers: Iterable[Any]) -> Any:
    headers = list(headers)
    found = spellings(name, headers)
    if len(found) != 1:
        raise DataError(
            f"There is no column {name!r}.{suggest(name, headers)} "
            f"The columns are {listing(headers)}."
        )
    return found[0]


def spellings(name: str, headers: list[Any]) -> list[Any]:
    """The name itself; or else the headers that differ from it in case, spaces and joiners."""
    return [name] if name in headers else [h for h in headers if _letters(h) == _letters(name)]


def words(header: str) -> set[str]:
    """`MatchDate` and `match_date` have the word "date"; `candidate` has not."""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", header)}


def _letters(header: Any) -> str:
    return re.sub(r"[\s_.-]", "", tidy(str(header))).casefold()
