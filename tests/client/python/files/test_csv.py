import bz2
import gzip
import io

import numpy as np
import pytest

import ketstream

pytest.importorskip("duckdb")
pd = pytest.importorskip("pandas")

ROWS = [[1.5, -2, 3], [4, 5.25, 6000]]


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2,3\n4,5.25,6000",
        "a,b,c\n1.5,-2,3\n4,5.25,6000\n",
        "\ufeffa,b,c\r\n1.5,-2,3\r\n4,5.25,6000\r\n",
        "\ufeff1.5,-2,3\r\n4,5.25,6000\r\n",
        "a,b,c\r1.5,-2,3\r4,5.25,6000\r",
        "a,b,c\r\n1.5,-2,3\n4,5.25,6000\r\n",
        "a;b;c\n1.5;-2;3\n4;5.25;6000\n",
        "a;b;c\n1,5;-2;3\n4;5,25;6000\n",
        "1,5;-2;3\n4;5,25;6.000\n",
        "sep=;\na;b;c\n1,5;-2;3\n4;5,25;6\u202f000\n",
        'a,b,c\n"1,5",-2,3\n4,"5,25",6000\n',
        'a,b,c\n1.5,-2,3\n4,5.25,"6,000"\n',
        "a b\tc d\te\n1.5\t-2\t3\n4\t5.25\t6000\n",
        "a|b|c\n1.5|-2|3\n4|5.25|6000\n",
        "   a     b  c\n 1.5    -2  3\n   4  5.25  6000  \n",
        "a, b, c\n1.5, -2, 3\n 4 , 5.25 , 6000\n",
        '"a, mm","b ""x""","c\nd"\n"1.5","-2","3"\n"4","5.25","6000"\n',
        "Run 12 of 2024\n\na,b,c\n1.5,-2,3\n4,5.25,6000\n",
        "Run 12 of 2024\na\tb\tc\n1.5\t-2\t3\n4\t5.25\t6000\n",
        "Results,,\nExported,2024,\n,,\na,b,c\n1.5,-2,3\n,,\n4,5.25,6000\n,,\n",
        "Results\n1.5,-2,3\n4,5.25,6000\n",
        "\n\na,b,c\n\n1.5,-2,3\n\n  \n4,5.25,6000\n\n\n",
        "a,b,c\nmm,kg,s\n1.5,-2,3\n4,5.25,6000\n",
        "a,b,c,\n1.5,-2,3,\n4,5.25,6000,\n",
        "a,b,c\n1.5,-2,3,\n4,5.25,6000,\n",
        "a,b,c,,,\n1.5,-2,3,,,\n4,5.25,6000\n",
        ",a,b,c\n0,1.5,-2,3\n1,4,5.25,6000\n",
        ",0,1,2\n0,1.5,-2,3\n1,4,5.25,6000\n",
        '"a" "b" "c"\n"1" 1.5 -2 3\n"2" 4 5.25 6000\n',
        "# made 1,2,3\n# a,b,c\n1.5e0,-2.0E+00,+3\n4.,.525e1,6e3\n",
        "1.5,\u22122,3\n4,5.25,6000\n",
    ],
)
@pytest.mark.filterwarnings("ignore::ketstream.FileWarning")
def test_a_file_as_people_save_it(read, text):
    assert read(text) == ROWS


def test_other_encodings_and_compression(read):
    text = "größe\tb\tc\r\n1.5\t-2\t3\r\n4\t5.25\t6000\r\n"
    for encoding in ["utf-16", "cp1252"]:
        with pytest.raises(ketstream.InvalidInput, match="with text_encoding"):
            read(text.encode(encoding))
        assert read(text.encode(encoding), text_encoding=encoding, columns="GRÖSSE") == [[1.5], [4]]
    assert read(gzip.compress(text.encode()), "DATA.TSV.GZ") == ROWS
    assert read(bz2.compress(text.encode()), "data.csv.bz2") == ROWS
    for name in ["a=1 [x]'*.txt", "a\\b[.csv", "\udcff.csv", "~t.csv"]:
        assert read(text, name) == ROWS


def test_one_column_flags_and_complex_values(read):
    assert read("index\n3\n5\n") == read("3\n5") == [[3], [5]]
    assert read("x\n1,5\n2,25\n", decimal=",") == [[1.5], [2.25]]
    assert read("Title\na,b\n1,5\n2,25\n") == [[1, 5], [2, 25]]
    assert read("1,5\n2,25\n") == [[1, 5], [2, 25]]
    assert read("1,5\n2,25\n", delimiter=";") == [[1.5], [2.25]]
    assert read("a,b\nTRUE,false\n") == [[1, 0]]
    text = io.StringIO()
    np.savetxt(text, [[1 + 2j, -3j]], delimiter=",")
    assert read(text.getvalue()) == [[1 + 2j, -3j]]


def test_columns_by_name_position_and_range(read):
    text = "Id,A,B,C,Kind\nx1,1.5,-2,3,cat\nx2,4,5.25,6000,big dog\n"
    for options in [
        {"columns": ["a", "B", " c"]},
        {"columns": "1-3"},
        {"columns": [1, "2", -2]},
        {"exclude": ["id", -1]},
        {"columns": "0-3", "exclude": "ID"},
    ]:
        assert read(text, **options) == ROWS
    assert read(text, columns=["C", "A"]) == [[3, 1.5], [6000, 4]]
    assert read("name,400,410\nx,1,2\n", exclude="name") == [[1, 2]]
    assert read("5.1,3.5,setosa\n4.9,3,setosa\n", exclude=2) == [[5.1, 3.5], [4.9, 3]]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a,b\n1,2\n3,\n", {}, "row 1, column 'b': the value is missing"),
        ("1,NA\n3,4\n", {}, "row 0, column 1: the value is missing"),
        ("a,b\nNA,NA\n3,4\n", {}, "row 0, column 'a': the value is missing"),
        ("a,b\n1,\n3,\n", {}, "row 0, column 'b': the value is missing"),
        ('a\n1\n""\n3\n', {}, "row 1, column 'a': the value is missing"),
        ("a,kind\n1,cat\n", {}, "column 'kind': 'cat' is not a number; leave it out with exclude"),
        ("1,x2\n3,4\n5,6\n", {}, "row 0, column 1: 'x2' is not a number"),
        ("#DIV/0!,2\n3,4\n", {}, "row 0, column 0: '#DIV/0!' is not a number"),
        ("a,b\n1,x2\n3,4\n", {"fill": 0}, "row 0, column 'b': 'x2' is not a number"),
        ("a,b\n1,2\nTotal,2\n", {}, "row 1, column 'a': 'Total' is not a number"),
        ("a;b\n1,5;2\n2.5;3\n", {}, "'2.5' is not a number with this file's decimal mark"),
        ("1,2\n3,4,5\n6,7,8\n", {}, "row 0 has 2 cells, but the table has 3"),
        ("1,2\n3,4\n6,7,8\n", {}, "row 2 has 3 cells, but the table has 2"),
        ("1 2\n3 4\n6\n", {}, "row 2 has 1 cells, but the table has 2"),
        ("a;b\n1,234;2\n", {}, "may mark decimals or thousands; set decimal"),
        ("x\n1,5\n2,25\n", {}, "may be one number or 2; set decimal or delimiter"),
        ("0,1,2\n.5,6,7\n", {}, "may be a header or data"),
        ("a,a\n1,2\n", {"columns": "a"}, r"names columns \[0, 1\]"),
        ("a,b\n1,2\n", {"exclude": "c"}, "no column 'c'.* the names 'a', 'b'"),
        ("a,b\n1,2\n", {"exclude": "0-1"}, "no columns are left"),
        ("a,b\n1,2\n", {"delimiter": ";;"}, "one character"),
        ("a,b\n", {}, "no rows"),
        ("a,b\n", {"header": True}, "no rows"),
        ("", {}, "no rows"),
        ("1,2\n", {"skip": 5, "header": False}, "no rows"),
    ],
)
def test_errors_name_their_cause(read, text, options, message):
    with pytest.raises(ketstream.InvalidInput, match=message):
        read(text, **options)


def test_options_settle_what_is_in_doubt(read):
    assert read("0,1,2\n.5,6,7\n", header=True) == [[0.5, 6, 7]]
    assert read("0,1,2\n.5,6,7\n", header=False) == [[0, 1, 2], [0.5, 6, 7]]
    assert read("id,2019,2020\n1,2,3\n", header=True) == [[1, 2, 3]]
    assert read("150,4\n1,2,3\n", skip=1) == [[1, 2, 3]]
    assert read("a;b\n1,234;2\n", decimal=",") == [[1.234, 2]]
    assert read("a;b\n1,234;2\n", decimal=".") == [[1234, 2]]
    assert read("a,b\n1,\nNaN,?\n", fill=-1) == [[1, -1], [-1, -1]]


@pytest.mark.parametrize("seed", range(12))
def test_what_pandas_writes_comes_back_to_the_bit(tmp_path, seed):
    random = np.random.default_rng(seed)
    shape = random.integers(2, 3000), random.integers(2, 90)
    rows = random.normal(size=shape) * 10.0 ** random.integers(-20, 20, shape)
    separator = random.choice([",", ";", "\t", "|", " "])
    header = bool(random.integers(2))
    pd.DataFrame(rows).add_prefix("x").to_csv(
        tmp_path / "data.csv",
        sep=separator,
        decimal=random.choice([".", ","]),
        header=header,
        index=header and bool(random.integers(2)),
        lineterminator=random.choice(["\n", "\r\n"]),
    )
    assert np.array_equal(ketstream.read(tmp_path / "data.csv"), rows)


def test_faults_far_past_the_sample_keep_their_row_numbers(read):
    good = "1,2,3\n" * 100_000
    for last, message in [("4,,6", "column 1: the value"), ("4,5", "has 2"), ("4,5,6,7", "has 4")]:
        with pytest.raises(ketstream.InvalidInput, match=f"row 100000,? {message}") as raised:
            read(f"{good}{last}\n{good}")
        assert raised.value.row == 100_000
    with pytest.raises(ketstream.InvalidInput, match=r"data\.csv: "):
        read(good.encode() + b"4,\xff,6\n")
    with pytest.raises(ketstream.InvalidInput, match=r"data\.csv: "):
        read(f'{good}4,5,"6\n{good[:600]}')


def test_wide_rows(read):
    rows = np.random.default_rng(0).normal(size=(3, 4096))
    text = io.StringIO()
    np.savetxt(text, rows, delimiter=",")
    assert read(text.getvalue()) == rows.tolist()
