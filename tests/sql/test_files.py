"""Files as people save them give the clean file's rows, or a message that names the flag."""

import gzip
import re
from datetime import date, datetime, time

import duckdb
import pytest

from nnquery import InputError
from nnquery._duckdb.files import ReaderOptions, file_source, is_file

CLEAN = "country,age,income\nDE,34,1200.5\nNA,45,\nÉI,29,2900\nNA,52,3100.25\n"
ROWS = [("DE", 34, 1200.5), ("NA", 45, None), ("ÉI", 29, 2900), ("NA", 52, 3100.25)]
HEADER, BODY = CLEAN.split("\n", 1)
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture
def read(tmp_path):
    def rows(content, columns="*", name="it's (a).csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        source = file_source(con, str(path), ReaderOptions(**options))
        return con.sql(f"SELECT {columns} FROM {source} AS t").fetchall()

    with duckdb.connect() as con:
        yield rows


def test_which_names_are_files():
    assert all(map(is_file, ["a.csv", "A.CSV", "d/*.parquet", "a.tsv.gz", "a.jsonl"]))
    assert not any(map(is_file, ["people", "main.people", "csv", "a.csv_rows"]))


@pytest.mark.sweep
@pytest.mark.parametrize("mark", ["", "NA", "N/A", "NaN", "NULL", ".", " NA ", '"NA"'])
def test_marks_are_missing_among_numbers_and_levels_in_text(read, mark):
    content = CLEAN.replace("45,", f"45,{mark}")
    assert read(content) == ROWS
    assert read(content, "income") == [(row[2],) for row in ROWS]
    assert read(content, "country") == [(row[0],) for row in ROWS]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        SEMICOLONS,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("É", "E\u0301"),
        CLEAN + ",,\n,,\n\n",
        "Exported today\n" + CLEAN,
    ],
)
def test_variants_that_need_no_flag(read, content):
    assert read(content) == ROWS


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("content", "flag", "options"),
    [
        (SEMICOLONS.replace(".", ","), "--decimal", {"decimal": ","}),
        (SEMICOLONS.replace(".", ",").replace("45;", "45;NA"), "--decimal", {"decimal": ","}),
        (CLEAN.replace("1200.5", '"1,200.5"'), "--thousands", {"thousands": ","}),
        (CLEAN.replace("1200.5", "1\u00a0200.5"), "--thousands", {"thousands": " "}),
        (
            SEMICOLONS.replace(".", ",").replace("2900", "2.900"),
            "--thousands",
            {"decimal": ",", "thousands": "."},
        ),
        (CLEAN.replace("45,", "45,#DIV/0!"), "--missing", {"missing": ("#DIV/0!",)}),
        ("Report,,\n,,\n" + CLEAN, "--skip", {"skip": 2}),
        (CLEAN.encode("latin-1"), "--encoding", {"encoding": "latin-1"}),
        (CLEAN.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
        (CLEAN + "Total,160,7200.75\n", "--last-row 4", {"last_row": 4}),
        (f"{HEADER}\n,years,EUR\n{BODY}", "--first-row 2", {"first_row": 2}),
        (CLEAN.replace("\n", "\r\n", 2), "--lenient", {"lenient": True}),
    ],
)
def test_the_message_names_a_flag_that_mends_the_file(read, content, flag, options):
    with pytest.raises((InputError, duckdb.InvalidInputException), match=flag):
        read(content)
    assert read(content, **options) == ROWS


def test_a_doubtful_column_matters_only_when_it_is_used(read):
    content = "grade,age\n1,6\n2,7\nK,5\n"
    assert read(content, "sum(age)") == [(18,)]
    with pytest.raises(duckdb.Error, match=r"'grade' .* 'K' .* --text"):
        read(content, "grade")
    assert read(content, "grade", text=("Grade",)) == [("1",), ("2",), ("K",)]


@pytest.mark.parametrize("last", ["", "NA"])
def test_a_point_between_semicolons_may_mark_thousands(read, last):
    content = f"a;b\n1;1.200\n2;950\n3;{last}\n"
    with pytest.raises(duckdb.Error, match="decimals or thousands"):
        read(content)
    assert read(content, "sum(b)", decimal=",", thousands=".") == [(2150,)]
    assert read(content, "sum(b)", decimal=".") == [(951.2,)]
    assert read(content.replace(";", ","), "sum(b)") == [(951.2,)]


@pytest.mark.parametrize(
    ("cell", "layout"),
    [("01/02/2024", "%d/%m/%Y"), ("02/01/2024", "%m/%d/%Y"), ("1 Feb 2024", "%d %b %Y")],
)
@pytest.mark.parametrize("last", ["", "NA"])
def test_dates_are_not_guessed(read, cell, layout, last):
    content = f"a,day\n1,{cell}\n2,{last}\n"
    with pytest.raises(duckdb.Error, match="--date-format"):
        read(content)
    assert read(content, "day", date_format=layout) == [(date(2024, 2, 1),), (None,)]


@pytest.mark.parametrize("options", [{}, {"date_format": "%d/%m/%Y"}])
@pytest.mark.parametrize(
    ("cell", "hour"),
    [
        ("2024-02-01 10:30:00 PM", 22),
        ("2024/02/01 12:30 am", 0),
        ("2024-02-01 1:30:00.000 PM", 13),
        ("2024-02-01  10:30:00", 10),
        ("2024-02-01T10:30:00Z", 10),
        ("2024-02-01 13:30:00.000000000 PM", 13),
        ("2024-02-01 10:30:00 CET", 10),
        ("2024-02-01 10:30:00+02", 8),
        ("2024-02-01 10:30:00 America/New_York", 15),
    ],
)
def test_all_of_a_time_is_read(read, cell, hour, options):
    seconds = read(f"a,t\n1,{cell}\n2,NA\n", "epoch(t.t) % 86400", **options)
    assert seconds == [(3600 * hour + 1800,), (None,)]


@pytest.mark.parametrize("word", ["approx", "P.M.", "No/Where"])
def test_a_word_after_a_time_is_not_ignored(read, word):
    with pytest.raises(duckdb.Error, match="--date-format"):
        read(f"a,t\n1,2024-02-01 10:30:00 {word}\n", "t.t::VARCHAR")


@pytest.mark.parametrize(
    "zones", [("BST", "GMT"), ("CET", "UTC"), ("GMT+1", "GMT+5"), ("MSK", "WIB")]
)
def test_times_under_several_abbreviations_of_zones_are_told(read, zones):
    content = "a,t\n" + "".join(f"1,2024-02-01 10:30:00 {zone}\n" for zone in zones)
    with pytest.warns(UserWarning, match=re.escape(f"end in {', '.join(zones)}.")):
        read(content, "t.t::VARCHAR")


def test_a_layout_with_a_time_keeps_it_in_json(read):
    content = '[{"v": "01/02/2024 22:30", "iso": "2024-02-01T22:30:00"}]'
    expected = [(datetime(2024, 2, 1, 22, 30),) * 2]
    assert read(content, name="a.json", date_format="%d/%m/%Y %H:%M") == expected


def test_a_year_of_two_digits_is_not_guessed(read):
    content = "a,day,iso\n1,13-02-24,2024-02-13\n"
    with pytest.raises(duckdb.Error, match="--date-format"):
        read(content)
    assert read(content, date_format="%d-%m-%y") == [(1, date(2024, 2, 13), date(2024, 2, 13))]


def test_a_mark_among_yes_and_no_is_missing(read):
    assert read("a,b\n1,yes\n2,NA\n3,no\n", "b") == [(True,), (None,), (False,)]


def test_other_types_keep_their_type_beside_a_mark(read):
    content = "a,b,c,d,e,f\nTRUE,2024-02-01,09:30,01234,05,NA\nNA,NA,NA,NA,NA,NA\n"
    assert read(content) == [(True, date(2024, 2, 1), time(9, 30), "01234", 5, None), (None,) * 6]


def test_a_named_mark_is_missing_in_every_column(read):
    assert read("a,b\nNA,-9\n-9,NA\nx,1\n", missing=("-9",)) == [
        ("NA", None),
        (None, None),
        ("x", 1),
    ]


def test_late_rows_are_read_as_they_are(read):
    content = "a,b\n" + "x,1\n" * 30_000 + '"y, z",1.5\n#2,1\n'
    assert read(content, "sum(b), max(a), min(a)") == [(30_002.5, "y, z", "#2")]


def test_an_empty_row_among_the_data_is_kept_with_a_warning(read):
    content = CLEAN.replace("NA,52", ",,\nNA,52")
    with pytest.warns(UserWarning, match=r"row 4.*--skip-empty-rows"):
        assert len(read(content)) == 5
    assert read(content, skip_empty_rows=True) == ROWS


def test_a_line_with_too_few_fields_is_refused(read):
    content = CLEAN.replace("NA,45,", "NA")
    with pytest.raises(InputError, match=r"number of fields.*--separator"):
        read(content)
    with pytest.raises(InputError, match="number of fields"):
        read(content, separator=",")


def test_a_line_of_spaces(read):
    content = CLEAN.replace("NA,45", "  \nNA,45")
    with pytest.raises(InputError, match=r"line of spaces.*--lenient"):
        read(content)
    with pytest.warns(UserWarning, match="--skip-empty-rows"):
        read(content, lenient=True)
    assert read(content, lenient=True, skip_empty_rows=True) == ROWS
    assert read(CLEAN + "  \n", lenient=True) == ROWS


def test_compressed_files_and_globs(read, tmp_path):
    assert read(gzip.compress(CLEAN.encode()), name="a.csv.gz") == ROWS
    (tmp_path / "1.csv").write_text("a,b\n1,1\n")
    (tmp_path / "2.csv").write_text("a,b\n2,1.5\nNA,2\n")
    with duckdb.connect() as con:
        source = file_source(con, str(tmp_path / "?.csv"))
        assert con.sql(f"SELECT sum(a), sum(b) FROM {source}").fetchall() == [(3, 4.5)]


def test_an_empty_or_absent_file_is_named(read):
    with pytest.raises(InputError, match="is empty"):
        read("")
    with duckdb.connect() as con, pytest.raises(InputError, match=r"no file 'absent\.csv'"):
        file_source(con, "absent.csv")


@pytest.mark.parametrize("cell", ["-999", "-999.0", "-999.00", "-9.99e2", " -0999", '"-999."'])
@pytest.mark.parametrize("code", ["-999", "-999.0"])
def test_a_numeric_code_is_matched_by_value(read, cell, code):
    assert read(CLEAN.replace("45,", f"45,{cell}"), missing=(code,)) == ROWS


@pytest.mark.parametrize("code", ["-99,9", "-99.9"])
def test_a_numeric_code_with_a_decimal_comma(read, code):
    content = SEMICOLONS.replace("45;", "45;-99.90").replace(".", ",")
    assert read(content, missing=(code,), decimal=",") == ROWS


def test_a_numeric_code_is_not_matched_by_value_in_a_postcode(read):
    assert read("a,b\n00099,99.0\n01234,1\n", missing=("99",)) == [("00099", None), ("01234", 1)]


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize(
    "notes",
    [
        "Source: our survey\n",
        "\nSource: our survey, 2020\nSee also; the annex\n",
        'Source: the "office", 2020, p. 3, table 4, note 5\n"Provisional, so far"\n',
        "a; b; c; d; e\n",
        "Total,160,7200.75\n\n* provisional\n",
    ],
)
@pytest.mark.parametrize("lenient", [False, True])
def test_the_rows_above_some_notes_are_read(read, separator, notes, lenient):
    assert read(CLEAN.replace(",", separator) + notes, last_row=4, lenient=lenient) == ROWS


def test_the_last_row_excuses_no_short_line_above_it_and_needs_no_skip(read):
    with pytest.raises(InputError, match="number of fields"):
        read(CLEAN.replace("NA,45,", "NA,45") + "Source: ours\n", last_row=4)
    assert read(f"Exported today\n{CLEAN}Total,160,7200.75\n", last_row=4) == ROWS


def test_notes_that_pass_for_rows_are_told(read):
    with pytest.raises(InputError, match="--last-row"):
        read(CLEAN + "Source: ours\n")
    with pytest.warns(UserWarning, match="'Source: ours'.*--last-row 4"):
        read(CLEAN + "Source: ours\n", lenient=True)
    with pytest.warns(UserWarning, match="--last-row 4"):
        read(CLEAN + "Figures for 2020 are provisional,,\n")
    assert len(read(CLEAN + "New Zealand,,\n")) == 5


@pytest.mark.parametrize("early", ["1", "null"])
def test_json_takes_its_types_from_every_record(read, early):
    content = f'{{"y": {early}}}\n' * 25_000 + '{"y": 0.4}\n'
    assert read(content, "min(y)", name="a.jsonl") == [(0.4,)]


def test_a_named_mark_is_missing_in_json_too(read):
    content = '[{"a": -9.0, "b": "x"}, {"a": 1.5, "b": "-9"}]'
    assert read(content, name="a.json", missing=("-9",)) == [(None, "x"), (1.5, None)]


def test_a_header_alone_is_a_table_of_no_rows(read):
    assert read(HEADER) == read(HEADER, last_row=3) == []


def test_booleans_are_known_after_a_space_or_under_a_row_of_units(read):
    assert read("a, b\n1, true\n2, False\n", "b") == [(True,), (False,)]
    assert read("a,b\nkg,y/n\n1,yes\n2,no\n", "b", first_row=2) == [(True,), (False,)]


def test_json_has_one_spelling_of_an_accent(read):
    assert read('[{"a": "E\\u0301"}]', name="a.json") == [("É",)]


def test_json_dates_are_not_guessed_in_silence(read):
    content = '[{"iso": "2024-02-01", "day": "02-01-2024"}]'
    with pytest.warns(UserWarning, match="'day' .* '02-01-2024'.*--date-format"):
        read(content, name="a.json")
    assert read(content, "day", name="a.json", date_format="%m-%d-%Y") == [(date(2024, 2, 1),)]


def test_infinities_are_numbers(read):
    assert read("a,b\n1,inf\n2,01\n3,Inf\n", "min(b), count(b)") == [(1, 3)]


def test_the_last_row_beside_commas_that_separate_nothing(read):
    content = "weight, kg;age\n1,5;30\n2,5;40\nSource: ours\n"
    assert read(content, last_row=2, decimal=",") == [(1.5, 30), (2.5, 40)]
    assert read("age\n30\n40\nend\n", last_row=2) == [(30,), (40,)]


def test_the_columns_of_several_files_pair_by_name(tmp_path):
    (tmp_path / "1.csv").write_text("x,y,ok\n1,2,true\n")
    (tmp_path / "2.csv").write_text("y,x,ok,more\n5.5,6,,7\n")
    with duckdb.connect() as con:
        source = file_source(con, str(tmp_path))
        assert con.sql(f"FROM {source}").fetchall() == [(1, 2, True), (6, 5.5, None)]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_many_marks_leave_the_rows_in_their_order(tmp_path, suffix):
    options = ReaderOptions(missing=tuple(str(-code) for code in range(1, 9)))
    with duckdb.connect(config={"threads": 4}) as con:
        for part in range(8):
            rows = f"SELECT i, 'row ' || i AS label FROM range({part}000, {part + 1}000) AS t(i)"
            con.execute(f"COPY ({rows}) TO '{tmp_path}/{part}.{suffix}'")
        source = file_source(con, str(tmp_path), options)
        for _ in range(10):
            assert con.sql(f"FROM {source}").fetchall() == [(i, f"row {i}") for i in range(8_000)]


def test_several_totals_are_told(read):
    with pytest.warns(UserWarning, match="2 rows that look like totals"):
        read(f"{CLEAN}Subtotal,160,7200.75\nTotal,160,7200.75\n")


@pytest.mark.parametrize(
    "content",
    [
        f"{CLEAN}{HEADER},note\nDE,70,10,a\nFR,80,,b\n",
        f"{CLEAN}{HEADER},a,b,c,d,e\nDE,70,10,1,2,3,4,5\n",
        f"{HEADER}\n{BODY * 100}Congo, DR,2,20\n",
        f"{HEADER}\n{BODY * 6_000}Congo, DR,2,20\n",
    ],
    ids=["joined exports", "much wider", "stray comma", "past the sample"],
)
def test_rows_above_a_wider_line_are_not_taken_for_a_title(read, content):
    with pytest.raises(InputError, match="cannot be read as a table"):
        read(content)


@pytest.mark.parametrize("mark", ",\t")
def test_nor_is_a_header_that_has_no_name_for_the_row_names(read, mark):
    with pytest.raises(InputError, match="one field fewer"):
        read('"age","pay"\n"1",20,10\n"2",30,NA\n'.replace(",", mark))
    assert read(f"Incomes, by country\n{CLEAN}") == read(f"A,B\n{CLEAN}", skip=1) == ROWS


def test_nor_are_they_in_a_later_file(tmp_path):
    (tmp_path / "1.csv").write_text(CLEAN)
    (tmp_path / "2.csv").write_text(f"country,age\nFR,1\nFR,2\n{CLEAN}")
    with duckdb.connect() as con, pytest.raises(InputError, match=r"Line 4 of .*2\.csv"):
        file_source(con, str(tmp_path / "*.csv"))


@pytest.mark.parametrize("title", ["Incomes, by country\nExported today\n", "One\nTwo\nThree\n"])
def test_several_lines_of_title_are_skipped(read, title):
    assert read(title + CLEAN) == ROWS


@pytest.mark.parametrize(
    "ending",
    [
        "Total,160,7200.75\nSource: a survey,,\n",
        "Total,160,7200.75\nAverage,40,2400.25\n",
        "Total (all),160,7200.75\n",
        "Total incomes,,7201\n",
    ],
)
def test_a_total_is_found_above_notes_and_under_a_longer_label(read, ending):
    with pytest.raises(InputError, match=r"Row 5 .* --last-row 4 "):
        read(CLEAN + ending)
    assert read(CLEAN + ending, last_row=4) == ROWS


@pytest.mark.parametrize("sums", ["160,7200.75", "320,14401.5"], ids=["its own", "running"])
def test_a_total_that_ends_a_middle_file_is_found(tmp_path, sums):
    for name, ending in {"a": "", "b": f"Total,{sums}\n", "c": ""}.items():
        (tmp_path / f"{name}.csv").write_text(CLEAN + ending)
    with pytest.raises(InputError, match=r"Row 9 .* looks like a total"):
        file_source(duckdb.connect(), str(tmp_path / "*.csv"))


def test_a_name_that_starts_with_total_is_data(read):
    assert read(CLEAN + "Total Recall,35,900\n") == [*ROWS, ("Total Recall", 35, 900)]


@pytest.mark.parametrize(
    ("mark", "cell"), [(".", "1.5"), (".", "52.52"), (".", "0.500"), (",", "12,5"), (",", "3,4,5")]
)
def test_a_thousands_mark_must_group_the_digits(read, mark, cell):
    options = {"thousands": mark, "decimal": "," if mark == "." else "."}
    content = "x;y\n1_000;a\n-12_34_567;b\n7;c\n".replace("_", mark)
    assert read(content, "x", **options) == [(1_000,), (-1_234_567,), (7,)]
    with pytest.raises(duckdb.Error, match=f"'{cell}' cannot be read as one"):
        read(f"{content}{cell};d\n", "x", **options)


def test_a_year_of_two_digits_is_not_read_as_one_of_four(read):
    csv, json = "day\n31/12/99\n02/01/00\n", '[{"day": "31/12/99"}, {"day": "02/01/00"}]'
    for content, name in (csv, "a.csv"), (json, "a.json"):
        with pytest.raises((duckdb.Error, InputError), match="%y is a year of two digits"):
            read(content, name=name, date_format="%d/%m/%Y")
        days = read(content, name=name, date_format="%d/%m/%y")
        assert days == [(date(1999, 12, 31),), (date(2000, 1, 2),)]


def test_windows_quotes_are_named_as_the_fault_of_the_encoding(read):
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read(b"g,y\nit\x92s,2\n", encoding="latin-1")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ('1, "3", null, 10', [1, 3, None, 10]),
        ('2, "NA", 4.5, ""', [2, None, 4.5, None]),
        ('2, "none", "-9", 4', [2, None, None, 4]),
        ('10115, "01067", 80331', ["10115", "01067", "80331"]),
        ('"a", "b", 1', ["a", "b", "1"]),
        ("1, [2]", ["1", "[2]"]),
    ],
)
def test_json_values_of_mixed_types_are_read_as_in_a_csv_file(read, values, expected):
    content = "\n".join(f'{{"x": {value}, "y": 1}}' for value in values.split(", "))
    found = read(content, "x", name="a.jsonl", missing=("none", "-9"))
    assert found == [(value,) for value in expected]


def test_json_may_start_with_a_byte_order_mark(read):
    content = '\ufeff[{"x": 1, "y": "2024-01-31"}, {"x": "2", "y": null}]'
    assert read(content, name="a.json") == [(1, date(2024, 1, 31)), (2, None)]


@pytest.mark.parametrize("key", ["Y", "income"])
def test_a_key_that_some_json_files_spell_otherwise_is_told(tmp_path, key):
    (tmp_path / "1.json").write_text('[{"x": 1, "y": 10}, {"x": 5}]')
    (tmp_path / "2.json").write_text('[{"x": 1}]')
    with duckdb.connect() as con:
        file_source(con, str(tmp_path / "*.json"))
        (tmp_path / "2.json").write_text(f'[{{"x": 1, "{key}": 20}}]')
        with pytest.warns(UserWarning, match=f"values of 'y', and the others of '{key}"):
            file_source(con, str(tmp_path / "*.json"))


@pytest.mark.parametrize(("mark", "decimal"), [(".", ","), (",", "."), (" ", ",")])
@pytest.mark.parametrize("last", [83_423, 83_423.5])
def test_thousands_are_read_in_a_long_file(read, mark, decimal, last):
    cell = f"{last:,}".translate(str.maketrans(",.", mark + decimal))
    content = "g;x\n" + f"a;83{mark}423\n" * 5_000 + f"b;{cell}\n"
    assert read(content, "min(x), max(x)", thousands=mark, decimal=decimal) == [(83_423, last)]


def test_a_mixed_json_column_changes_no_other(read):
    content = '[{"x":1,"y":1,"Y":5,"d":"01-02-2024"},{"x":"NA","y":2,"Y":6,"d":"13-02-2024"}]'
    with pytest.warns(UserWarning, match="DuckDB guessed"):
        found = read(content, name="a.json")
    assert found == [(1, 1, 5, date(2024, 2, 1)), (None, 2, 6, date(2024, 2, 13))]


def test_the_flags_hold_for_a_mixed_json_column(read):
    content = '[{"x": 1.5, "d": "31/12/1999"}, {"x": "1,234", "d": 0}]'
    found = read(content, name="a.json", thousands=",", date_format="%d/%m/%Y", missing=("0",))
    assert found == [(1.5, date(1999, 12, 31)), (1234, None)]


def test_json_files_under_key_folders_may_differ_in_types_and_byte_order_marks(tmp_path):
    for key, content in ("a", '\ufeff[{"x": 1}]'), ("b", '[{"x": "2"}]'):
        (tmp_path / f"k={key}").mkdir()
        (tmp_path / f"k={key}" / "1.json").write_text(content)
    with duckdb.connect() as con:
        assert con.sql(f"FROM {file_source(con, f'{tmp_path}/')}").fetchall() == [
            (1, "a"),
            (2, "b"),
        ]


def test_a_json_key_may_be_called_json(read):
    assert read('{"json": [{"a": 1}]}', name="a.json") == [([{"a": 1}],)]


@pytest.mark.parametrize("title", ["# A,b\n# C,d\n", "Incomes, by country\nMarch 3, 2024\n"])
def test_a_title_may_have_commas_in_several_lines(read, title):
    assert read(title + CLEAN) == ROWS


def test_a_total_among_the_rows_is_known_by_its_sum(read):
    assert len(read("firm,profit\nBP,1\nShell,2\nTotal,7\nEni,1\n")) == 4
    assert len(read("firm,profit,rank\nBP,5,1\nShell,7,2\nTotal,9,3\nEni,4,4\n")) == 4
    with pytest.raises(InputError, match=r"Row 3 .* looks like a total"):
        read("firm,profit\nBP,1\nShell,NA\nTotal,7\nSource: a survey,\n")
    with pytest.raises(InputError, match=r"Row 3 .* looks like a total"):
        read("firm,profit\nBP,1\nShell,2\nTotal,3\nStd dev,0.7\n")


@pytest.mark.parametrize("options", [{"lenient": True}, {"last_row": 3_001}])
def test_a_long_line_past_the_sample_is_not_cut(read, options):
    with pytest.raises(InputError, match="cannot be read as a table"):
        read("k,v,w\n" + "a,2,3\n" * 3_000 + "x,1,200,4\n", **options)


def test_json_dates_are_read_beside_a_mark(read):
    content = '[{"v": "31/01/2024"}, {"v": "NA"}, {"v": "13/02/2024"}]'
    assert read(content, "max(v)", name="a.json", date_format="%d/%m/%Y") == [(date(2024, 2, 13),)]


def test_the_decimal_mark_is_for_jsons_text_and_not_for_its_numbers(read):
    content = '[{"v": 1.234}, {"v": "1.234"}, {"v": "2,5"}]'
    assert read(content, name="a.json", thousands=".", decimal=",") == [(1.234,), (1234,), (2.5,)]
