"""CSV files in which a row could vanish, or a header or an index could pass for data."""

import numpy as np
import pytest

import ketstream

pytest.importorskip("duckdb")
pytestmark = pytest.mark.filterwarnings("error::ketstream.FileWarning")

ROWS = [[1.5, 2], [7, 6.5], [4, 9]]


def lines(*parts):
    return "\n".join(parts) + "\n"


@pytest.mark.parametrize(
    ("text", "options"),
    [
        # An index, however it was saved.
        (lines(",x,y", "0.5,1.5,2", "0.75,7,6.5", "1,4,9"), {}),
        (lines(",,x,y", "p,1,1.5,2", "p,2,7,6.5", "q,1,4,9"), {}),
        (lines("Unnamed: 0.1,Unnamed: 0,x,y", "0,0,1.5,2", "1,1,7,6.5", "2,2,4,9"), {}),
        (lines("x,y,__index_level_0__", "1.5,2,8", "7,6.5,3", "4,9,5"), {}),
        (lines(",5,9", "0,1.5,2", "1,7,6.5", "2,4,9"), {"fill": 0}),
        (lines(",,0,1", "a,7,1.5,2", "a,9,7,6.5", "b,7,4,9"), {"fill": 0}),
        (lines("x,y", "8,1.5,2", "3,7,6.5", "5,4,9"), {}),
        (lines('"x in cm" "y in cm"', '"Fiat 128" 1.5 2', '"Honda Civic" 7 6.5', '"Ka" 4 9'), {}),
        (lines('"x in cm" "y"', '"12" 1.5 2', '"3" 7 6.5', '"40" 4 9'), {}),
        # Comments, wherever they are.
        (lines("# rows: 3", "# type: full", "1.5 2", "# half way", "7 6.5", "4 9", "#end"), {}),
        (lines("x,y", "1.5,2", "# 7,7", "7,6.5", "4,9", "# total, of, all: 3"), {}),
        # But a label isn't one, and a label makes no header.
        (lines("#f00,1.5,2", "#0f0,7,6.5", "#00f,4,9"), {"exclude": 0}),
        (lines("cat,1.5,2", "dog,7,6.5", "cat,4,9"), {"exclude": 0}),
        # Columns.
        (lines(",0,1,2", "0,1.5,2,0", "1,7,6.5,0", "2,4,9,1"), {"columns": "0-1"}),
        (
            lines("id,400,410,420", "a,1.5,2,0", "b,7,6.5,0", "c,4,9,1"),
            {"columns": "400-410", "header": True},
        ),
        (lines("1.5,2,", "7,6.5,", "4,9,"), {"exclude": -1}),
        (lines("x,y,label,", "1.5,2,0,", "7,6.5,1,", "4,9,0,"), {"exclude": -1}),
    ],
)
def test_rows_come_out_right(read, text, options):
    assert read(text, **options) == ROWS


def test_title_makes_no_index_of_the_first_column(read):
    with pytest.warns(ketstream.FileWarning, match="line 1, 'My data'"):
        assert read(lines("My data", "1 2 3", "4 5 6")) == [[1, 2, 3], [4, 5, 6]]
    assert read(lines("Results", "1;3", "2;5")) == [[1, 3], [2, 5]]
    assert read(lines('"x"', '"1" 3', '"2" 5')) == [[3], [5]]


@pytest.mark.parametrize("header", [None, True])
@pytest.mark.parametrize(
    "row", ["#N/A,#REF!", "#VALUE!,#VALUE!", "<0.1,<0.1", "3%,4%", "Err:502,x", "1,x"]
)
def test_first_row_that_is_no_numbers_is_an_error(read, row, header):
    with pytest.raises(ketstream.InvalidInput, match="row 0, column"):
        read(lines("a,b", row, "1,2", "3,4"), header=header)


def test_row_with_only_its_label_is_a_row(read):
    assert read(lines(",a,b", "r1,,", "r2,1,2"), fill=0) == [[0, 0], [1, 2]]


@pytest.mark.parametrize(
    ("text", "options", "rows"),
    [
        (lines("1,2,3", "x,1.5,2", "y,7,6.5"), {"exclude": 0}, 2),
        (lines("2,2,no,yes", "1.5,2,0.5,1", "7,6.5,0.25,0"), {"columns": "0-1"}, 2),
        (lines("400,410", "0.5,0.25", "0.1,0.2", "1.5,1.0"), {}, 3),
        (lines("0", "0.5", "0.1", "1.5"), {}, 3),
        (lines(",3,4", "9,1,2", "5,7,6"), {"fill": 0}, 2),
    ],
)
def test_first_line_with_two_readings_is_refused_until_an_option_decides(read, text, options, rows):
    with pytest.raises(ketstream.InvalidInput, match=r"line 1.*--header or --no-header"):
        read(text, **options)
    assert len(read(text, header=True, **options)) == rows
    assert len(read(text, header=False, **options)) == rows + 1


def test_first_line_like_the_others_is_a_row(read):
    assert read(lines("1,2,3", "4,5,6")) == [[1, 2, 3], [4, 5, 6]]
    assert len(read(lines("0,0", "0.5,0.25", "0.1,0.2", "1.5,1.1"))) == 4
    assert read(lines(",4.5", "5,12"), fill=0) == [[0, 4.5], [5, 12]]


def test_empty_line_in_one_column_is_a_null(read):
    for text, row in [
        (lines("a", "1", "", "2"), 1),
        (lines("a", "", "1"), 0),
        (lines("1", "", "2"), 1),
    ]:
        with pytest.raises(ketstream.InvalidInput, match=f"row {row}, column .*missing"):
            read(text)
        assert read(text, fill=9)[row] == [9]
    many = read("a\n1\n" + "\n" * 200_000 + "2\n", fill=0)
    assert (len(many), many[-1]) == (200_002, [2])


@pytest.mark.parametrize(
    ("text", "warning", "rows", "kept"),
    [
        (lines("a,b", "1,2", "", ",", "3,4"), "an empty row on line 4", 2, 3),
        (lines("Title", "a;b", ";", "1;2", '"";""'), "2 empty rows, from line 3", 1, 3),
        (lines(",", "1,2"), "an empty row on line 1", 1, 2),
        (lines("a", "1", "2", ""), "an empty row on line 4", 2, 3),
        (lines("", "1", "2"), "an empty row on line 1", 2, 3),
    ],
)
def test_empty_row_is_passed_over_with_a_warning_or_kept(read, text, warning, rows, kept):
    with pytest.warns(
        ketstream.FileWarning, match=f"data.csv: passed over {warning}.*keep_empty_rows"
    ):
        assert len(read(text, fill=0)) == rows
    assert len(read(text, fill=0, keep_empty_rows=True)) == kept


def test_text_as_wide_as_a_row_is_passed_over_with_a_warning(read):
    with pytest.warns(ketstream.FileWarning, match="line 2, 'n.d.,n.d.'"):
        assert read(lines("a,b", "n.d.,n.d.", "1,2"), columns="b") == [[2]]
    with pytest.warns(ketstream.FileWarning, match="line 1, '#5,6'"):
        assert read(lines("#5,6", "1,2")) == [[1, 2]]


def test_range_that_mixes_names_and_positions_is_refused(read):
    with pytest.raises(ketstream.InvalidInput, match="names or positions"):
        read(lines("1,2,3", "4,5,6"), header=True, columns="0-1")


def test_complex_values_as_numpy_once_wrote_them(read):
    assert read(lines(" (1e+00+-2e+00j)  (3+-4j)", " (0+1j)  (-1-1j)")) == [
        [1 - 2j, 3 - 4j],
        [1j, -1 - 1j],
    ]


def test_integers_beyond_float64_stay_whole(read):
    small = list(range(100_000))
    for values in [[2**53 + 1, 5], [*small, 2**62 + 1]]:
        assert read(lines("i", *map(str, values))) == [[each] for each in values]
    assert read(lines("i", str(2**53 + 1), "NA"), fill=0) == [[2**53 + 1], [0]]


def test_one_row(read):
    assert read(lines("3", "4"), one_row=True) == [[3, 4]]
    with pytest.raises(ketstream.InvalidInput, match="single column"):
        read(lines("3,4", "5,6"), one_row=True)


def test_libsvm_is_named(read):
    with pytest.raises(ketstream.InvalidInput, match=r"LIBSVM.*load_svmlight_file"):
        read(lines("+1 2:0.5 7:1e-3", "-1 1:4"), "data.txt")
    assert np.shape(read(lines("1 12:30 5", "2 12:45 6"), exclude=1)) == (2, 2)
