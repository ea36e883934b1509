import datetime
import zipfile

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.jobs import read_table
from solvers import ODE

PROBLEM = ODE(lambda t, u, ka=1.0, CL=5.0: -u, {"gut": 0}, (0, 1))
ROWS = [["id", "ka", "CL"], ["a", 1.234, 1200], ["b", -2e-7, 3]]
VALUES = {"ka": [1.234, -2e-7], "CL": [1200, 3]}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("workbooks") / "book.xlsx"


def book_of(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        page = book.create_sheet(title)
        for row in rows:
            page.append(row)
    return book


@pytest.fixture
def read(path):
    def read(book, **options):
        (book_of(Data=book) if isinstance(book, list) else book).save(path)
        return read_table(path, PROBLEM, **options)

    return read


def values(table):
    return {name: x.tolist() for name, x in table.params.items()}


@settings(derandomize=True, max_examples=15, deadline=None, database=None)
@given(st.lists(st.floats(-1e30, 1e30), min_size=1, max_size=3), st.integers(0, 3), st.integers(0, 3))
def test_numbers_read_as_pandas_reads_them_wherever_the_table_starts(path, numbers, row, column):
    pd.DataFrame({"ka": numbers}, index=[f"s{i}" for i in range(len(numbers))]).to_excel(
        path, startrow=row, startcol=column
    )
    table = read_table(path, PROBLEM)
    assert table.params["ka"].tolist() == pd.read_excel(path, header=row)["ka"].astype(float).tolist()
    assert table.ids[0] == "s0"


def test_titles_gaps_and_numbers_stored_as_text(read):
    table = read([["Study of ka"], [], *ROWS, [], [None, None, " "], ["c", " 1,5", "NA"], ["d", True]])
    assert table.params["ka"].tolist() == [1.234, -2e-7, 1.5, 1]
    assert table.missing.tolist() == [False, False, True, True]
    assert "first in row 8, column 'CL'" in table.notes[1]


def test_merged_cells_and_formatted_ids(read):
    book = book_of(Data=[["A title"], ["id", "ka", "CL"], [7, 1, 5], [datetime.date(2024, 1, 2), 2], [9.5, 3, 6]])
    book["Data"].merge_cells("A1:C1")
    book["Data"].merge_cells("C3:C4")
    book["Data"]["A3"].number_format = "000"
    table = read(book)
    assert values(table) == {"ka": [1, 2, 3], "CL": [5, 5, 6]}
    assert table.ids.tolist() == ["007", "2024-01-02", "9.5"]


def test_a_formula_gives_its_saved_value_or_is_refused(read, path):
    with pytest.raises(ValueError, match="row 2, column 'CL': the formula has no saved value"):
        read([["ka", "CL"], [2, "=A2*3"]])
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content.replace(b"</f><v />", b"</f><v>6</v>").replace(b"</f><v><", b"</f><v>6<"))
    assert values(read_table(path, PROBLEM)) == {"ka": [2], "CL": [6]}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (["c", datetime.date(2024, 2, 1), 1], "row 4, column 'ka': '2024-02-01' is not a number"),
        (["c", 1, "#DIV/0!"], "row 4, column 'CL': '#DIV/0!' is not a number"),
        (["c", 1, "1,234"], "row 4, column 'CL': '1,234' could be a decimal or thousands"),
        (["c", 1, 2, 3], "row 4, column 4: '3' has no heading"),
        (["Total", 1.234, 1203], r"row 4 \('Total'\) looks like a total"),
    ],
)
def test_doubt_is_reported_as_for_text(read, row, message):
    with pytest.raises(ValueError, match=message):
        read([*ROWS, row])
    assert values(read([*ROWS, row], skip_rows=[4])) == VALUES


def test_the_sheet_with_inputs_is_found_or_asked_for(read):
    book = book_of(About=[["Made for the study"]], Empty=[], Data=ROWS, Old=[["ka"], [9]])
    with pytest.raises(ValueError, match="inputs on the sheets 'Data', 'Old'; choose one with --sheet"):
        read(book)
    assert values(read(book, sheet="old")) == {"ka": [9]}
    with pytest.raises(ValueError, match="did you mean 'Data'"):
        read(book, sheet="Date")
    book["Old"].sheet_state = "hidden"
    assert values(read(book)) == VALUES


def test_a_damaged_or_empty_workbook_is_refused(read, path):
    with pytest.raises(ValueError, match="is empty"):
        read([])
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match="is damaged"):
        read_table(path, PROBLEM)
