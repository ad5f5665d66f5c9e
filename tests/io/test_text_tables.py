import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import corrupt_bytes

from cskeras.io import array_files

SIGNAL = [1234.5, -17.125, 980, 7.5, 2044.75]
ROWS = "0.1,1234.5\n0.2,-17.125\n0.3,980\n0.4,7.5\n0.5,2044.75\n"
CSV = "Time,Signal\n" + ROWS
EUROPEAN = CSV.replace(",", ";").replace(".", ",")
fuzzing = settings(derandomize=True, deadline=None, database=None, max_examples=300)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "y.csv"

    def read_signal(content, column=None, is_stack=False):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return array_files.read_signal(path, None, "", column, is_stack)

    return read_signal


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        ROWS,
        EUROPEAN,
        EUROPEAN.replace(";", "\t"),
        EUROPEAN.replace(";", "   "),
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r"),
        CSV.replace("\n", ",\n") + ",,\n\n",
        CSV.replace(",", ", ").replace("-", "−"),
        "sep=;\n" + EUROPEAN,
        'Scan of the 5" target; run 3\n\nRate,1000\nTime,Signal\ns,V\n' + ROWS,
        "Zeit µs;Signal\n".encode("cp1252") + EUROPEAN.encode().partition(b"\n")[2],
        "# 5 samples\n# time signal\n" + ROWS.replace(",", " "),
        "Signal\n1234,5\n-17,125\n980\n7,5\n2044,75\n",
        '"Signal"\n"1234,5"\n"-17,125"\n"980"\n"7,5"\n"2044,75"\n',
        ",0\n" + "".join(f"{i},{y}\n" for i, y in enumerate(SIGNAL)),
        "Rate,5\nTime,V\n" + "".join(f"2024-05-01 12:00:0{i},{y}\n" for i, y in enumerate(SIGNAL)),
        "Signal,Range,Status\n" + "".join(f"{y:e},10,ok\n" for y in SIGNAL),
    ],
)
def test_dialects_give_the_same_signal(read, content):
    assert read(content).tolist() == SIGNAL


@pytest.mark.parametrize("cell", ["", "NaN", "n/a", "#N/A"])
def test_missing_value_keeps_its_index(read, cell):
    np.testing.assert_array_equal(
        read(CSV.replace("980", cell)), [*SIGNAL[:2], np.nan, *SIGNAL[3:]]
    )


def test_quoted_empty_line_is_a_missing_value(read):
    np.testing.assert_array_equal(read('y\n3\n""\n\n1\n'), [3, np.nan, 1])


def test_column_is_selected_by_name_or_index(read):
    content = "t,Plus,Minus\n0,5,1\n1,2,7\n2,8,3\n3,4,4\n"
    with pytest.raises(ValueError, match=r"several columns.* 1 'Plus', 2 'Minus'.*--column"):
        read(content)
    assert read(content, "minus").tolist() == read(content, "2").tolist() == [1, 7, 3, 4]
    assert read(content, is_stack=True).tolist() == [[5, 1], [2, 7], [8, 3], [4, 4]]
    with pytest.raises(ValueError, match="0 't', 1 'Plus', 2 'Minus'; got 'volts'"):
        read(content, "volts")


def test_integer_index_and_counts_are_not_decimal_commas(read):
    assert read("Counts\n0,15\n1,7\n2,90\n3,4\n").tolist() == [15, 7, 90, 4]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no row of numbers"),
        ("Time,Signal\n", "no row of numbers"),
        (CSV.encode("utf-16"), "UTF-8"),
        (CSV.replace("980", "about 980"), "line 4: .* got 'about 980'"),
        (CSV.replace("0.1", "about 0.1"), "line 2: .* got 'about 0.1'"),
        (CSV.replace("1234.5", '"1,234.5"'), "line 2: .*thousands"),
        ("Signal\n1.5\n1.2.3\n4\n2\n", "line 3"),
        ('t,y\n0,"1,234"\n1,980\n2,"2,044"\n3,7\n', "line 2: '1,234' is ambiguous"),
        (CSV + "0.6", "line 7: expected 2 field.*got 1"),
        ('Signal\n"1,234.5"\n7.5\n2\n', "line 2: .*thousands"),
        ("0\t12.345\n1\t980\n2\t1.100\n3\t7\n", "line 1: '12.345' is ambiguous"),
        ("0\t12 345\n1\t980\n2\t1 100\n3\t7\n", "line 1"),
        ("0.1\n0.2\n0.3\n0.4\n", "only increasing columns"),
    ],
)
def test_malformed_table_is_rejected_with_its_cause(read, content, cause):
    with pytest.raises(ValueError, match=f"y.csv.*{cause}"):
        read(content)


@fuzzing
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(3, 5)),
    seed=st.integers(0, 99),
    dialect=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", " .", " ,"]),
    number_format=st.sampled_from(["%.4f", "%.6e", "%d"]),
    title=st.sampled_from(["", "Run 7, sample B\n\n"]),
)
def test_matrix_round_trip(read, shape, seed, dialect, number_format, title):
    matrix = np.random.default_rng(seed).normal(0, 500, shape)
    cells = np.char.mod(number_format, matrix)
    text = "\n".join(dialect[0].join(np.char.replace(row, ".", dialect[1])) for row in cells)
    np.testing.assert_array_equal(read(title + text), cells.astype(float))


@fuzzing
@given(content=corrupt_bytes(CSV.encode()) | corrupt_bytes(EUROPEAN.encode()))
def test_corrupt_bytes_give_values_or_a_parser_error(read, content):
    try:
        assert read(content).dtype == "float64"
    except ValueError as error:
        assert "y.csv" in str(error) and type(error.__cause__) is ValueError
