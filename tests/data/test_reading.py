"""A file as people save or type it gives the clean file's frame, or says what settles it."""

import bz2
import gzip
import io
import lzma
import sys
import unicodedata
from datetime import date, time

import openpyxl
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from support import close, data, shared

import loglin as ll
from loglin.data import formats

CLEAN = """\
date,home,away,home_score,away_score,odds
2024-02-01,Béziers,NA,24,17,1.5
2024-02-13,NA,Sale Sharks,3,10,2.25
2024-03-02,Sale Sharks,Béziers,9,12,
"""
HEADER, BODY = CLEAN.split("\n", 1)
EXPECTED = pd.DataFrame(
    {
        "date": pd.to_datetime(["2024-02-01", "2024-02-13", "2024-03-02"]).as_unit("us"),
        "home": ["Béziers", "NA", "Sale Sharks"],
        "away": ["NA", "Sale Sharks", "Béziers"],
        "home_score": [24, 3, 9],
        "away_score": [17, 10, 12],
        "odds": [1.5, 2.25, None],
    }
)
CELLS = [list(EXPECTED), *EXPECTED.astype(object).where(EXPECTED.notna(), None).values.tolist()]


def read(text, /, **options):
    return ll.read_matches(io.BytesIO(text.encode()), **options)


def values(*cells, name="x", separator=";", **options):
    lines = [f"n{separator}{name}", *(f"{n}{separator}{cell}" for n, cell in enumerate(cells))]
    return read("\n".join(lines), **options)[name].tolist()


@pytest.fixture
def workbook(tmp_path):
    def write(**sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "book.XLSX")
        return tmp_path / "book.XLSX"

    return write


SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "spaces": CLEAN.replace(",", " , ").replace("Sale ", "Sale\u00a0"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,,,,\n  \n"),
    "title": "Results, 2024\n\n" + CLEAN,
    "padded title": "Results,,,,,\n,,,,,\n" + CLEAN,
    "comment": "# Source: a, b, c, d, e, f\n" + CLEAN,
    "headers": "date,HOME, Away,Home Score ,AwayScore,odds\n" + BODY,
    "accents": CLEAN.replace("é", unicodedata.normalize("NFD", "é"), 1),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing in the body": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "repeated header": CLEAN.replace("2024-03-02", HEADER + "\n2024-03-02"),
    "unknown number": CLEAN.replace("12,", "12,NA"),
    "a short row": CLEAN.replace("12,", "12"),
    "spare fields in one row": CLEAN.replace("2.25", "2.25,,,,"),
    "one spare field": CLEAN.replace("2.25", "2.25,"),
    "spare fields in the header": HEADER + ",,,\n" + BODY,
    "spaces round quotes": CLEAN.replace("Sale Sharks", ' "Sale Sharks" '),
    "a wrapped name": CLEAN.replace("Sale Sharks", '"Sale\nSharks"'),
    "joined with their marks": "\ufeff" + CLEAN.replace("2024-03", f"\ufeff{HEADER}\n2024-03"),
    "a spreadsheet's error": CLEAN.replace("12,", "12,#DIV/0!"),
    "padded score": CLEAN.replace(",3,", ",03,"),
}


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms(form):
    assert_frame_equal(read(SAVED[form]), EXPECTED)


@pytest.mark.parametrize(
    ("text", "message", "cure"),
    [
        (CLEAN + "Total,,,36,39,\n", r"Line 5 .* total.*skip=\[5\]", {"skip": [5]}),
        (CLEAN + "Source: BBC,,,,,\n", r"Line 5 .* note.*skip=\[5\]", {"skip": [5]}),
        (CLEAN + "2024-04-01,A,B,1\n", r"Line 5 has 4 fields.*skip=\[5\]", {"skip": [5]}),
        (CLEAN + "2024-04-01,Korea, South,B,1,0,\n", "Line 5 has 7 fields", {"skip": [5]}),
        (CLEAN + "2024-04-01,A,1,0,1.5\n", "Line 5 has 5 fields", {"skip": [5]}),
        (CLEAN + "2024-04-01,A,B,1,1.5\n", "Line 5 has 5 fields", {"skip": [5]}),
        (CLEAN + "2024-04-01,A,B,1,0,2,wet\n", "Line 5 has 7 fields", {"skip": [5]}),
        (CLEAN.replace("Sale Sharks", '"Sale\nSharks"') + "Total,,,36\n", "Line 7", {"skip": [7]}),
        (f"{HEADER}\n,,,pts,pts,\n{BODY}", r"neither side.*skip=\[2\]", {"skip": [2]}),
        (BODY, "Line 1 looks like data.*header=", {"header": list(EXPECTED)}),
        ("Cup, pool A, men, final\n" + CLEAN, "header=", {"header": 2}),
        (CLEAN.replace("12,", "12,tbc"), r"'tbc' in line 4.*missing=", {"missing": "tbc"}),
        (CLEAN.replace("odds", "home"), "2, 6 are each", {"header": list(EXPECTED), "skip": [1]}),
    ],
)
def test_the_named_argument_settles_it(text, message, cure):
    with pytest.raises(ll.DataError, match=message):
        read(text)
    assert_frame_equal(read(text, **cure), EXPECTED)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "empty"),
        (CLEAN.replace(",NA,24", ',"NA,24'), "starts in line 2"),
        (CLEAN.replace("Béziers", '"Béziers'), "starts in line 2"),
        ('a,b\n"x\ny",1\nExxon,"', "starts in line 4"),
        ('day,a,b\nMon,A,B\n",B,C\n",C,A\n', "starts in line 3"),
        ('a,b\n"The "Best" XV",B', "starts in line 2"),
        ("home,away,note\nA,B,\nB,C,\nKorea, South,B,\n", "Line 4 has 4 fields"),
        ("home,away\nA,B\nRound two\nB,C", "Line 3 has 1 field"),
        ("judge,Wine, left,right\nAl,A,B\nJo,B,C", "Line 2 has 3 fields.*header="),
        ("Home,HOME,away\nA,B,C", "could each be 'home'"),
        ("home,away,home_score\nA,B,P", "'P' in line 2"),
        ("a,b,x,y\n,,-,-\nA,B,1,0", "Line 2 looks like a note"),
        ("a,b,x\nA,B,1\nTotal,-,1", "Line 3 looks like a total"),
        ("n,FT\n1,2-1\n2,02/01/2024\n3,03/01/2024", "line 3.*turned into a date"),
        ("A,B\nA,C\nC,B", "looks like data"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(ll.DataError, match=message):
        read(text)


def test_numbers():
    assert values("1.234", "2.5") == [1.234, 2.5]
    assert values("1.234", "2,5", "\u22121e2") == [1234, 2.5, -100]
    assert values("1.234", separator=",") == [1.234]
    assert values("1,234", decimal=".") == values("1 234") == [1234]
    assert values("1,234", decimal=",") == [1.234]
    assert read("crowd;odds\n1.234;2,5").crowd[0] == 1234
    for cell, separator in [("1.234", ";"), ("1,234", "\t"), ('"1,234"', ",")]:
        with pytest.raises(ll.DataError, match=r"line 2.*decimal='\.'"):
            values(cell, separator=separator)
    with pytest.raises(ll.DataError, match="'2,5' in line 3"):
        values("1.5", "2,5")


def test_grouped_whole_numbers_are_integers():
    assert read('crowd,odds\n"12,500",1.5\n830,2').crowd.dtype == "int64"


def test_rows_of_many_lengths():
    spare = [(n * n) % 47 * (n % 9 == 0) + 60 * (n == 350) for n in range(400)]
    text = "".join(f"A,B,{n},0{',' * more}\n" for n, more in enumerate(spare))
    for extra in ("", "".join(f",odds{n}" for n in range(40))):
        matches = read(f"home,away,home_score,away_score{extra}\n{text}")
        assert matches.home_score.tolist() == list(range(400))


def test_many_rows_with_ids_that_all_differ():
    matches = read("id,home\n" + "".join(f'v{n},"A, {n % 3}"\n' for n in range(12_000)))
    assert matches.values.tolist() == [[f"v{n}", f"A, {n % 3}"] for n in range(12_000)]


def test_fixtures_may_stop_before_their_scores():
    matches = read(CLEAN + "2024-04-01,Bath,NA\n")
    assert matches.home[3] == "Bath"
    close(matches.away_score, [17, 10, 12, float("nan")])


def test_values_past_the_header_can_be_named():
    text = "home,away\nA,B\nB,C,wet"
    with pytest.raises(ll.DataError, match=r"Line 3 has 3 fields.*header="):
        read(text)
    assert read(text, header=["home", "away", "note"], skip=[1]).note[1] == "wet"


def test_a_last_column_with_no_header():
    assert read("home,away,\nA,B,\nB,C,wet").column_3[1] == "wet"


def test_long_and_quoted_text():
    cells = ["x, " * 50_000 + "y", 'say "a"\nb, c', '5" tall']
    written = [f'"{cells[0]}"', '"say ""a""\nb, c"', cells[2]]
    assert values(*written, separator=",") == [" ".join(cell.split()) for cell in cells]


@pytest.mark.parametrize("separator", [" ", ":", "§"])
def test_other_separators(separator):
    text = f'home{separator}away\n"A{separator}a"{separator}  B\n'
    assert read(text, separator=separator).values.tolist() == [[f"A{separator}a", "B"]]


def test_labels_stay_text():
    assert values("007", "7") == ["007", "7"]
    assert values("12345678901234567890") == ["12345678901234567890"]
    assert values("3.1", "3.10", name="home") == values("3.1", "3.10", text="X") == ["3.1", "3.10"]
    assert values("1", "2", "NA", name="home", missing="NA") == ["1", "2", "NA"]
    assert values("1", "2", name="home") == [1, 2]
    assert values("=1+1", "10-2-14", "2011/12") == ["=1+1", "10-2-14", "2011/12"]
    assert values("TRUE", "false") == [True, False]


def test_typed_forms_of_one_character():
    assert values("Nott'm", "Nott\u2019m", "\uff2eott'm") == ["Nott'm"] * 3
    assert values("\uff18\uff0e\uff15") == [8.5]


def test_versions_are_not_dates():
    assert values("1.2.10", "1.13.11") == ["1.2.10", "1.13.11"]


def test_columns_the_wrong_way_round():
    with pytest.raises(ll.DataError, match="maps the name you want"):
        read("HomeTeam,AwayTeam\nA,B", columns={"HomeTeam": "home"})


def test_a_header_alone_is_an_empty_frame():
    assert read(HEADER).shape == (0, 6)


def test_row_names_written_by_r_are_kept():
    assert read('"","home","away"\n"1","A","B"').values.tolist() == [[1, "A", "B"]]


def test_paths_and_encodings(tmp_path):
    path = tmp_path / "results.csv"
    path.write_text(CLEAN, encoding="cp1252")
    with pytest.raises(ll.DataError, match="encoding='cp1252'"):
        ll.read_matches(path)
    assert_frame_equal(ll.read_matches(str(path), encoding="cp1252"), EXPECTED)
    with path.open(encoding="cp1252") as file:
        assert_frame_equal(ll.read_matches(file), EXPECTED)
    with pytest.raises(ll.DataError, match="absent"):
        ll.read_matches(tmp_path / "absent.csv")
    with pytest.raises(ll.DataError, match="~results"):
        ll.read_matches("~results.csv")
    with pytest.raises(ll.DataError, match="URL"):
        ll.read_matches(path.as_uri())


@pytest.mark.parametrize("option", ["skip", "separator", "decimal", "format", "header"])
def test_bad_arguments(option):
    with pytest.raises(ll.ModelError, match=f"{option}="):
        read(CLEAN, **{option: "auto"})


def test_workbook(workbook):
    path = workbook(results=[[], ["Results"], [], *([None, *row] for row in CELLS)])
    assert_frame_equal(ll.read_matches(path), EXPECTED)
    assert_frame_equal(ll.read_matches(path, header=4), EXPECTED)


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_read_only_by_name(workbook, state):
    book = openpyxl.load_workbook(path := workbook(results=CELLS, lists=[["team"], ["Bath"]]))
    book["lists"].sheet_state = state
    book.save(path)
    assert_frame_equal(ll.read_matches(path), EXPECTED)
    assert ll.read_matches(path, sheet="lists").team.tolist() == ["Bath"]


def test_a_workbook_s_own_numbers_are_never_in_doubt(workbook):
    matches = ll.read_matches(workbook(results=[["x", "y"], [1.234, True], ["2,5", False]]))
    assert matches.to_dict("list") == {"x": [1.234, 2.5], "y": [True, False]}


def test_several_sheets(workbook):
    path = workbook(notes=[["Read me"]], results=CELLS)
    for sheet in (None, "result"):
        with pytest.raises(ll.DataError, match="'notes', 'results'"):
            ll.read_matches(path, sheet=sheet)
    assert_frame_equal(ll.read_matches(path, sheet="results"), EXPECTED)


@pytest.mark.parametrize(
    ("name", "cells", "message"),
    [
        ("FT", ["24-17", date(2024, 1, 2)], "line 3.*turned into a date"),
        ("Score", [date(2024, 1, 2)], "line 2.*turned into a date"),
        ("date", [date(2024, 1, 2), "13/02/2024"], "line 3.*swapped"),
    ],
)
def test_cells_that_a_spreadsheet_converted(workbook, name, cells, message):
    with pytest.raises(ll.DataError, match=message):
        ll.read_matches(workbook(results=[["n", name], *enumerate(cells)]))


def test_a_score_turned_into_a_time(workbook):
    matches = ll.read_matches(workbook(results=[["n", "score"], [1, time(2, 1)]]))
    with pytest.raises(ll.DataError, match="turned into"):
        ll.split_score(matches)


JSON_LINES = EXPECTED.astype({"date": str}).to_json(orient="records", lines=True)


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("BZ2", bz2), ("xz", lzma)])
@pytest.mark.parametrize(("kind", "text"), [("csv", CLEAN), ("jsonl", JSON_LINES)])
def test_compressed_files(tmp_path, suffix, module, kind, text):
    path = tmp_path / f"results.{kind}.{suffix}"
    path.write_bytes(packed := module.compress(text.encode()))
    assert_frame_equal(ll.read_matches(path), EXPECTED)
    with module.open(path) as file:
        assert_frame_equal(ll.read_matches(file, format=kind), EXPECTED)
    for damaged in (packed[:-20], text.encode()):
        path.write_bytes(damaged)
        with pytest.raises(ll.DataError, match="can't be read"):
            ll.read_matches(path)


@pytest.mark.parametrize("unit", formats.MOST)
def test_limits(tmp_path, workbook, monkeypatch, unit):
    (tmp_path / "m.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    (tmp_path / "m.jsonl.gz").write_bytes(gzip.compress(JSON_LINES.encode()))
    (tmp_path / "m.parquet.gz").write_bytes(gzip.compress(EXPECTED.to_parquet()))
    workbook(results=CELLS)
    monkeypatch.setitem(formats.MOST, unit, 5)
    for path in tmp_path.iterdir():
        with pytest.raises(ll.LimitError, match=f"over 5 {unit}"):
            ll.read_matches(path)


def test_json_lines():
    typed = "\ufeff" + JSON_LINES.replace("\n", "\r\r").replace('"Sale ', '" Sale\u00a0', 1)
    assert_frame_equal(read(typed, format="jsonl"), EXPECTED)
    votes = read('{"id": "7", "turns": ["a"]}\n{"id": "8"}', format="jsonl")
    assert votes.id.tolist() == ["7", "8"]
    assert votes.turns[0] == ["a"]
    for text, message in [(JSON_LINES + "{", "Line 4"), ("[{}]", "read_json"), ("", "empty")]:
        with pytest.raises(ll.DataError, match=message):
            read(text, format="jsonl")


def test_parquet(tmp_path):
    stored = EXPECTED.assign(date=["01/02/2024", "13/02/2024", "02/03/2024"]).set_index("date")
    stored.rename(columns={"home_score": "Home Score"}).to_parquet(tmp_path / "m.parquet")
    assert_frame_equal(ll.read_matches(tmp_path / "m.parquet"), EXPECTED)


@pytest.mark.parametrize(
    ("kind", "library"), [("excel", "python_calamine"), ("parquet", "pyarrow")]
)
def test_binary_failures(kind, library, monkeypatch):
    with pytest.raises(ll.DataError, match="format='csv'"):
        read(CLEAN, format=kind)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ll.LoglinError, match="`files` extra"):
        read(CLEAN, format=kind)


def test_other_headers_stay_as_written():
    assert_frame_equal(ll.read_matches(shared("data/classic/wheat.csv")), data("classic/wheat.csv"))


def test_epl():
    path = shared("data/football/epl.csv")
    columns = {"home": "HomeTeam", "away": "AwayTeam", "home_score": "FTHG", "away_score": "FTAG"}
    matches = ll.read_matches(path)
    assert_frame_equal(matches.drop(columns="Date"), data("football/epl.csv").drop(columns="Date"))
    assert matches.Date.is_monotonic_increasing
    assert matches.Date[0] == pd.Timestamp("2005-08-13")
    renamed = ll.models.league().fit(ll.read_matches(path, columns=columns).tail(380))
    close(renamed.params, ll.models.league().fit(matches.tail(380), columns=columns).params)
