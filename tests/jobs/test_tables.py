import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.jobs import read_table
from solvers import ODE, Event

PROBLEM = ODE(lambda t, u, ka=1.0, CL=5.0, k=1.0, K=1.0, µ=1.0: -u, {"gut": 0}, (0, 1))
CLEAN = "id,ka,CL\né1,1.5,1200.25\n007,-0.002,3\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table.csv"

    def read(content, **options):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, PROBLEM, **options)

    return read


UNTIDY = {
    "semicolons and decimal commas": "id;ka;CL\né1;1,5;1200,25\n007;-0,002;3\n",
    "semicolons and decimal points": CLEAN.replace(",", ";"),
    "quoted decimal commas": 'id,ka,CL\né1,"1,5","1200,25"\n007,"-2,0E-03",3\n',
    "thousands": "id;ka;CL\né1;1,5;1.200,25\n007;\u22120,002;3\n",
    "thousands set off by spaces": "id\tka\tCL\né1\t1,5\t1\u00a0200,25\n007\t-0,002\t+3\n",
    "BOM and Windows line ends": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 without a BOM": CLEAN.encode("utf-16-le"),
    "big-endian UTF-16": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "Excel's separator line": "sep=!\n" + CLEAN.replace(",", "!"),
    "titles": 'Study of ka, CL and more,,\n"Made 2024-01-02; version 1,5"\nCL\n\n' + CLEAN,
    "blank rows": "\n,,\nid,ka,CL\n\né1,1.5,1200.25\n , ,\n007,-0.002,3\n\n\x1a",
    "spaces and letter case": ' ID , KA ,\u00a0cl\n é1 , "1.5" , 1200.25\n007 ,-0.002,\t3 ',
    "empty columns": "id,ka,,CL,,\né1,1.5,,1200.25,,\n007,-0.002,,3\n",
    "row names": CLEAN.removeprefix("id"),
    "another name for the id": CLEAN.replace("id", "Subject ID"),
    "NumPy's header": "# " + CLEAN.replace(",", " "),
}


@pytest.mark.parametrize("content", UNTIDY.values(), ids=UNTIDY)
def test_an_untidy_file_reads_as_the_clean_one(read, content):
    table = read(content)
    assert {name: x.tolist() for name, x in table.params.items()} == {"ka": [1.5, -0.002], "CL": [1200.25, 3]}
    assert table.ids.tolist() == ["é1", "007"]
    assert table.describe() == read(CLEAN).describe()


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.floats(), st.floats(-1e4, 1e4)), min_size=1, max_size=5),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ","), (",", ","), (";", ".")]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_what_pandas_writes_is_read_exactly_or_called_ambiguous(read, rows, marks, encoding):
    frame = pd.DataFrame(rows, columns=["ka", "gut"])
    content = frame.to_csv(sep=marks[0], decimal=marks[1], index=False).encode(encoding)
    try:
        table = read(content)
    except ValueError as error:
        assert "could be a decimal or thousands" in str(error)
        table = read(content, decimal=marks[1])
    np.testing.assert_array_equal(table.params["ka"], frame.ka)
    np.testing.assert_array_equal(table.u0["gut"], frame.gut)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("ka\tCL\n1\t2\n3\t1,234\n", r"row 3, column 'CL': '1,234' could be a decimal or thousands"),
        ("ka;CL\n1,5;1.234\n", r"row 2, column 'CL': '1.234' could be a decimal or thousands"),
        ("ka;CL\n1,5;2\n1;2.5\n", r"row 2, column 'ka': '1,5' has a decimal comma, but row 3, column 'CL'"),
        ("Title\n\nka,CL\n1,2\n\n3,4 mg\n", r"row 6, column 'CL': '4 mg' is not a number"),
        ("ka,CL\n1,#DIV/0!\n", r"row 2, column 'CL': '#DIV/0!' is not a number"),
        ("ka,CL\n1,5,2,5\n", r"row 2, column 3: '2' has no heading; with decimal commas"),
        ("ka,CL\n1,2\n3\n", r"row 3: it ends before column 'CL'"),
        ('ka,id\n1,"a\n2,b\n3,"c\n', r"row 2: a quotation mark is not closed"),
        ("ka,CLL\n1,2\n", r"row 1, column 2: unknown name 'CLL'; did you mean 'CL'\?.*--ignore-column"),
        ("My study\nkaa;CLL\n1,5;2\n", r"row 2, column 1: unknown name 'kaa'; did you mean 'ka'\?"),
        ("ka,KA\n1,2\n", r"columns 1 and 2 both set 'ka'"),
        ("\uff4b\n1\n", r"could be 'k' or 'K'"),
        ("1,2\n3,4\n", r"row 1 holds numbers"),
        ("id\na\n", r"no column names a parameter"),
        ("ka,CL\n", r"has a header but no rows"),
        (" \n", r"is empty"),
        (b"PK\x03\x04rest", r"save the table as CSV"),
        (b"PAR1 and no more", r"damaged Parquet"),
        (b"\x81\x8d\xff\x90", r"is not text"),
    ],
)
def test_doubt_is_reported_with_its_place(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize(("decimal", "value"), [(",", 1.234), (".", 1234)])
def test_the_decimal_mark_can_be_named(read, decimal, value):
    assert read("ka\n1,234\n", decimal=decimal).params["ka"] == [value]


def test_a_column_that_has_both_marks_in_one_number_is_not_in_doubt(read):
    assert read("ka\n1.200,25\n45.000\n").params["ka"].tolist() == [1200.25, 45000]


def test_missing_values_are_kept_and_pointed_out(read):
    table = read("id,ka,CL\na,1,2\nb,1,\nc,NA,#N/A\nd,,\n")
    assert table.missing.tolist() == [False, True, True, True]
    assert "3 of 4 rows, first in row 3, column 'CL'" in table.notes[0]
    np.testing.assert_array_equal(read('ka\n1,5\n""\n\n2\n').params["ka"], [1.5, np.nan, 2])


def test_columns_are_matched_to_states_parameters_and_events(read):
    events = {"dose": Event.at([0], lambda t, u, amount=1.0: u + amount)}
    content = 'k,K,\u00b5,gut(0),Amount,who,note\n1,2,3,4,5,me,"two\nlines"\n'
    table = read(content, events=events, id_column="WHO", ignore=["Note"])
    assert {name: x.item() for name, x in table.params.items()} == {"k": 1, "K": 2, "\u03bc": 3, "amount": 5}
    assert (table.u0["gut"], table.ids) == ([4], ["me"])


def test_a_long_file_keeps_its_order(read):
    table = read("id,ka\n" + "".join(f"s{i},{i}\n" for i in range(40_000)))
    assert (table.params["ka"] == np.arange(40_000)).all()
    assert table.ids[-1] == "s39999"


def test_parquet(read):
    frame = pd.DataFrame({" KA": [1.5, None], "CL": ["2,5", "3"], "gut": [1, 2]}, index=[7, 12])
    frame = frame.astype({" KA": "Float32", "CL": "category"})
    table = read(frame.to_parquet())
    np.testing.assert_array_equal([*table.params.values(), table.u0["gut"]], [[1.5, np.nan], [2.5, 3], [1, 2]])
    assert table.ids.tolist() == ["7", "12"]
    with pytest.raises(ValueError, match="row 2, column 'ka': 'x' is not a number"):
        read(pd.DataFrame({"ka": ["1", "x"]}).to_parquet())


ROWS = "id,ka,CL\na,1,20\nb,2,30\nc,6,70\n"


@pytest.mark.parametrize(
    ("content", "row", "kind"),
    [
        (ROWS + "Total,9,120\n", 5, "a total"),
        (ROWS + "\nGRAND TOTAL:,,500\n", 6, "a total"),
        (ROWS + ",9,120\n", 5, "a total"),
        (ROWS + "Arm A Total,9,120\nd,1,1\ne,2,2\n", 5, "a total"),
        (ROWS.replace("\na", "\nSum,9,120\na"), 2, "a total"),
        (ROWS + "Mean (n=3),3,40\nSD,2.6,26\n", 5, "a statistic"),
        (ROWS + "Max,6,70\n", 5, "a statistic"),
        (ROWS + "N,3,3\n", 5, "a statistic"),
        ("arm,ka\nx,1\ny,2\nTotal,3\n", 4, "a total"),
        (ROWS.replace("\na", "\nunits,1,-\na"), 2, "a row of units"),
        (ROWS.replace("\na", "\n,-,-\na"), 2, "a row of units"),
        (ROWS + "Source: the laboratory,,\n", 5, "a footnote"),
    ],
)
def test_a_row_that_is_not_data_is_named(read, content, row, kind):
    with pytest.raises(ValueError, match=rf"row {row}.* looks like {kind}.*--skip-row {row}"):
        read(content)
    rows = range(row, row + 1 + ("SD" in content))
    assert read(content, keep_rows=rows).n == read(content, skip_rows=rows).n + len(rows)


@pytest.mark.parametrize("stray", [",1/h,L/h", "id,ka,CL", "Measured twice", "x,Total,9"])
def test_a_row_of_words_is_named_and_can_be_skipped(read, stray):
    content = ROWS.replace("\nb", f"\n{stray}\nb")
    with pytest.raises(ValueError, match=r"row 3.*--skip-row 3"):
        read(content)
    assert read(content, skip_rows=[3]).describe() == read(ROWS).describe()


@pytest.mark.parametrize(
    "ids",
    [
        "Ann|Bob|Max",
        "min|mean|max",
        "low|mean|high",
        "hip|knee|Total knee",
        "Unit 1|N|SE",
        "1|2|",
        "Max Weber|n 2|Mean Joe",
    ],
)
def test_honest_ids_that_resemble_totals_are_read(read, ids):
    table = read("id,ka\n" + "".join(f"{name},{i + 4}\n" for i, name in enumerate(ids.split("|"))))
    assert (table.ids.tolist(), table.notes) == (ids.split("|"), ())


def test_remarks_and_equal_rows_make_no_statistic(read):
    assert read("id,ka,arm\na,1,Partial\nb,2,Partial\nc,3,Total\n").n == 3
    assert read("id,ka\nAnn,1\nBob,1\nMax,1\n").n == 3


def test_a_total_that_is_in_doubt_is_pointed_out(read):
    assert "row 3 is called a total" in read("id,ka\nPartial,4\nTotal,5\nNone,6\n").notes[0]
    assert "row 5 is the sum of the rows above" in read("ka\n1\n2\n3\n6\n").notes[0]


def test_a_quoted_id_may_span_lines_but_stray_marks_may_not_swallow_a_row(read):
    assert read('id,ka\r\n"site 1,\r\nbed ""2""",1\r\nb,2\r\n').ids.tolist() == ['site 1,\nbed "2"', "b"]
    with pytest.raises(ValueError, match="row 2: a quotation mark is not closed"):
        read('ka,note\n1,"\n2,"\n3,ditto\n')


def test_columns_of_text_are_left_out_with_a_note(read):
    table = read("id,date,ka,spare,Remarks\na,2024-01-02,1,,2nd dose late\nb,2024-01-03,2\n")
    assert {name: x.tolist() for name, x in table.params.items()} == {"ka": [1, 2]}
    assert [note.split("'")[1] for note in table.notes] == ["date", "spare", "Remarks"]
    assert all(note.endswith("left out") for note in table.notes)
    with pytest.raises(ValueError, match="unknown name 'clearance'"):
        read("ka,clearance\n1,5 L/h\n2,\n3,<0.1\n")


@pytest.mark.parametrize(
    ("content", "row"),
    [("ka\n1\0\n", 2), (ROWS + "\0" * 300, 5), ("\0" + ROWS, 1), (ROWS + "d,1,1\n" * 99 + "e\0,1,1", 104)],
)
def test_a_nul_byte_is_named(read, content, row):
    with pytest.raises(ValueError, match=rf"row {row}: character \d+ is a NUL byte"):
        read(content)
