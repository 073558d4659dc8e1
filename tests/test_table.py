"""Tables as people save them."""

import re
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from gapless import InputError
from gapless.data import numbers
from gapless.data.matrix import Hints
from gapless.data.pandas import meaning
from gapless.files.document import Reading
from gapless.files.tables import text_writing
from gapless.files.tables.document import TableFile
from gapless.files.tables.table import Edit

pytestmark = pytest.mark.usefixtures("in_a_new_folder")

CLEAN = """\
date,site,temp,flow
2021-03-01,Zürich,13.25,1964.5
2021-03-02,Köln,,2056.25
2021-03-03,Zürich,-1.5,
2021-03-04,Genève,,
2021-03-05,Köln,9,870
"""
VALUES = [[13.25, 1964.5], [np.nan, 2056.25], [-1.5, np.nan], [np.nan, np.nan], [9, 870]]
HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def gaps_as(word):
    return re.sub(r"(?<=,)(?=,|$)", word, CLEAN, flags=re.M)


SPELLINGS = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "excel unicode": CLEAN.replace(",", "\t").encode("utf-16"),
    "decimal commas": GERMAN,
    "thousands": GERMAN.replace("1964", "1.964").replace("2056", "2 056"),
    "quoted commas": CLEAN.replace("1964.5", '"1,964.5"').replace("Köln", '"Köln, ""Dom"""'),
    "separator line": "sep=;\n" + GERMAN,
    "title": "River data, 2021\n\n" + CLEAN,
    "padded title": "River data,,,\nYear:,2021,,\n,,,\n" + CLEAN,
    "units": f"{HEADER}\n,,°C,m3/s\n{BODY}",
    "no units": f"{HEADER}\n,,-,-\n{BODY}",
    "empty rows": CLEAN.replace("2021-03-03", "\n,,,\n2021-03-03") + "\n\n",
    "footer": CLEAN + "Total,,20.75,4890.75\n,,,\nSource: agency,,,\n",
    "no header": BODY,
    "notes with numbers": f'% 4 of 5 days, 2021, 3, 1\n% "raw\n{CLEAN}\n12 visits in all\n',
    "header in a comment": f"# Read by, the county, staff\n# {CLEAN}",
    "another table above": f"gauge,zero,x,y\nA,1.5,2,3\n\n{CLEAN}",
    "a stray quote": CLEAN.replace("Genève", '"Genève'),
    "spaces around": CLEAN.replace(",", " , "),
    "short rows": CLEAN.replace("-1.5,", "-1.5"),
    "typeset minus": CLEAN.replace("-1.5", "−1.5"),
    "columns of spaces": gaps_as("NaN").replace(",", " "),
    "joined files": CLEAN.replace("2021-03-03", f"{HEADER}\n2021-03-03"),
    **{f"gaps as {word}": gaps_as(word) for word in ("NA", "n/a", "-", "NaN", "#N/A", "MM", "***")},
}


def read(content, **options):
    Path("t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    form = {name: options.pop(name) for name in ("decimal", "header") if name in options}
    source = TableFile([Path("t.csv")], Reading(**form), hints := Hints(**options))
    found = meaning.read(source.data, source.hints(hints))
    values, as_typed = found.values[found.rows], found.as_typed[found.rows]
    return SimpleNamespace(
        table=source.table, meaning=found, names=found.names, values=values, as_typed=as_typed
    )


def written(found, value, where=True):
    """The file with this value in its gaps."""
    own = found.meaning
    gaps = np.isnan(own.values) & ~own.as_typed & np.isin(range(len(own.values)), own.rows)[:, None]
    values = np.full(len(gaps), value)
    edits = [Edit(j, values, 6, "fill", gaps[:, k] & where) for k, j in enumerate(own.measured)]
    writer = text_writing.Writer(found.table, found.table.origin.dialect.delimiter)
    writer.write(Path("out.csv"), edits)
    return Path("out.csv").read_bytes()


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_reads_like_the_clean_file_and_is_kept(name):
    found = read(SPELLINGS[name])
    np.testing.assert_array_equal(found.values, VALUES)
    assert found.names == (["3", "4"] if name == "no header" else ["temp", "flow"])
    assert written(found, 0.5, False) == Path("t.csv").read_bytes()
    np.testing.assert_array_equal(read(written(found, 0.5)).values, np.nan_to_num(VALUES, nan=0.5))


@pytest.mark.parametrize(
    ("content", "names", "records"),
    [
        ("time,001,002\n2020-01-01,5,7\n2020-01-02,,8\n", ["001", "002"], 2),
        ("country,1960,1961\nAruba,4.8,4.6\nChad,6.2,\n", ["1960", "1961"], 2),
        ("400,410,420\n0.3,0.2,0.4\n0.1,,0.2\n", ["400", "410", "420"], 2),
        (",0,1\n0,0.3,0.2\n1,,0.2\n", ["0", "1"], 2),
        ("1.5,0.2,3\n2,,1\nNaN,NaN,NaN\n", ["1", "2", "3"], 3),
        ("1,5;2,5\n4,5;\n7,1;8,2\n", ["1", "2"], 3),
        ("level\n1,5\n\n2,5\n\n", ["level"], 3),
        ("a,b\n1,5\n2,7\n,3\n", ["a", "b"], 3),
        ("code,Year,station_id,x\n007,1990,5,1.5\n012,1991,,\n", ["x"], 2),
    ],
)
def test_headers_and_labels(content, names, records):
    found = read(content)
    assert (found.names, len(found.values)) == (names, records)


@pytest.mark.parametrize("name", [name for name in SPELLINGS if name != "excel unicode"])
def test_long_files_read_alike_on_the_quick_paths(name):
    """Each spelling, with thousands of plain rows in its middle."""
    content = SPELLINGS[name] if isinstance(SPELLINGS[name], bytes) else SPELLINGS[name].encode()
    lines = content.splitlines(keepends=True)
    at = next(i for i, line in enumerate(lines) if b"2021-03-05" in line)
    mark = b"," if b";" in lines[at] else b"."
    more = [lines[at].replace(b"870", b"%d%s%d" % (k, mark, k % 97)) for k in range(1000, 4000)]
    quick = read(content := b"".join(lines[:at] + more + lines[at:]))
    with mock.patch.object(numbers, "plain", return_value=None):
        slow = read(content)
    assert quick.values.shape == (3005, 2)
    np.testing.assert_array_equal(quick.values[[0, 1, 2, 3, -1]], VALUES)
    np.testing.assert_array_equal(quick.values, slow.values)


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ('1,"2,5"', "line 2502, column 'b' has '2,5'.*one decimal mark"),
        ("1,inf", "line 2502, column 'b' is infinite"),
        ("1,2,3", "line 2502 has 3 cells"),
    ],
)
def test_a_fault_deep_in_a_long_file_is_named(odd, message):
    rows = [f"{k % 7}.25,{k}.5" for k in range(5000)]
    with pytest.raises(InputError, match=message):
        read("\n".join(["a,b", *rows[:2500], odd, *rows[2500:]]))


def test_detection_limits_are_kept_as_typed():
    found = read("lead,zinc\n<0.5,3\n<0.5,\n0.7,4\nerror,5\n0.9,6\n")
    assert found.as_typed[:, 0].tolist() == [True, True, False, True, False]
    assert written(found, 1.0).startswith(b"lead,zinc\n<0.5,3\n<0.5,1\n")


@pytest.mark.parametrize("code", ["-9999", "-999.9", "-99.99", "99999", "9.96921e36"])
def test_a_code_for_a_gap_is_never_fitted(code):
    content = CLEAN.replace("Köln,,", f"Köln,{code},")
    for missing in None, [code], {"temp": float(code)}:
        np.testing.assert_array_equal(read(content, missing=missing).values, VALUES)
    assert read(content, trust_values=True).values[1, 0] == float(code)


def test_nines_among_similar_values_are_measurements():
    assert read("p,q\n999,99.9\n1013,85\n1002,\n").values[0].tolist() == [999, 99.9]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a;b\n1,234;5\n2,345;\n", "line 2, column 'a' has '1,234'.*--decimal"),
        ("a;b\n1,5;2,5\n2.5;3,5\n", "line 3, column 'a' has '2.5'.*one decimal mark"),
        ("a,b\n1,2\n1,2,3\n4,5\n", "line 3 has 3 cells, but the table has 2 columns"),
        (bytes(range(256)) * 9, "not a text file"),
    ],
)
def test_what_is_ambiguous_is_refused_by_name(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_options_settle_what_is_ambiguous():
    content = "a;b\n1,234;5\n2,345;\n"
    assert read(content, decimal=",").values[0, 0] == 1.234
    assert read(content, decimal=".").values[0, 0] == 1234
    assert read("3,1\n4,2\n5,\n", header=True).names == ["3", "1"]
    assert read("year,x\n1990,1\n1991,\n", variables=["year", "x"]).names == ["year", "x"]
