"""The table reader, and spans with a header."""

import csv
import io
import itertools
import json

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import estimator_kit as kit
from estimator_kit.inputs.formats import tables, typed_tables
from estimator_kit.inputs.formats.lists import listed
from estimator_kit.inputs.source import Facts
from tests.support import examples

seeded = settings(derandomize=True, deadline=None, database=None)


def rows_of(alphabet):
    rows = st.lists(st.lists(st.text(alphabet, max_size=6), min_size=2, max_size=2), min_size=1, max_size=6)
    return rows.map(lambda found: [[f"r{index}", *cells] for index, cells in enumerate(found)])


def cells(path, columns=("id", "a", "b")):
    return [row.cells for row in tables.read_columns(str(path), columns)]


def stripped(rows):
    return [[cell.strip() for cell in row] for row in rows]


@seeded
@given(
    rows=rows_of('xé ,;|"\n'),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    above=st.sampled_from(["", "\ufeff", "sep={}\r\n", "My data\n\n", "Saved on Monday, by Ann\n"]),
    order=st.permutations(range(3)),
)
def test_what_a_csv_library_writes_is_read_back(tmp_path_factory, rows, separator, quoting, above, order):
    text, path = io.StringIO(), tmp_path_factory.getbasetemp() / "table.csv"
    shuffled = ([row[index] for index in order] for row in [["ID", "a", "B"], *rows])
    csv.writer(text, delimiter=separator, quoting=quoting).writerows(shuffled)
    path.write_bytes((above.format(separator) + text.getvalue()).encode())
    assert cells(path) == stripped(rows)


@seeded
@given(rows=rows_of('x ,"'))
def test_a_plain_tsv_never_loses_a_row_or_a_cell_to_quotes(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "table.tsv"
    path.write_text("id\ta\tb\n" + "".join("\t".join(row) + "\n" for row in rows))
    unquoted = [[cell.replace('"', "").strip() for cell in row] for row in rows]
    assert stripped([cell.replace('"', "") for cell in row] for row in cells(path)) == unquoted


@pytest.mark.parametrize("texts", [['"Sunrise', "plain", 'a 12"'], ['"Dune"', "plain", "x"], ['"a, b"', "c, d", "x"]])
def test_quotation_marks_in_a_plain_tsv_are_text(tmp_path, texts):
    (tmp_path / "t.tsv").write_text("id\ta\n" + "".join(f"{index}\t{text}\n" for index, text in enumerate(texts)))
    assert cells(tmp_path / "t.tsv", ["a"]) == [[text] for text in texts]


@seeded
@given(rows=rows_of('xé ,"\t\n\u2028'), suffix=st.sampled_from(["jsonl", "parquet"]))
def test_typed_tables_are_read_back(tmp_path_factory, rows, suffix):
    path = tmp_path_factory.getbasetemp() / f"table.{suffix}"
    records = [{"b": b, "id": name, "a": a, "unused": [1, 2]} for name, a, b in rows]
    if suffix == "jsonl":
        path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records))
    else:
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
    assert cells(path) == stripped(rows)


@seeded
@given(content=st.binary(max_size=60), suffix=st.sampled_from(tables.SUFFIXES))
def test_any_bytes_are_read_or_refused_by_name(tmp_path_factory, content, suffix):
    path = tmp_path_factory.getbasetemp() / f"noise{suffix}"
    path.write_bytes(b"id,a,b\n" + content)
    try:
        cells(path)
    except kit.UserError as error:
        assert path.name in str(error)


def test_a_column_is_found_by_any_usual_name_in_either_unicode_form(tmp_path):
    (tmp_path / "t.csv").write_text("Image ID,cafe\u0301\n1,2\n")
    assert cells(tmp_path / "t.csv", ["caf\u00e9", ("id", "ImageId")]) == [["2", "1"]]


def test_refusals_name_the_true_cause(tmp_path, monkeypatch):
    pyarrow.parquet.write_table(pyarrow.table({"id": [{"bytes": b"\xff"}], "a": ["x" * 999]}), tmp_path / "t.parquet")
    with pytest.raises(kit.UserError, match="'id' holds bytes"):
        cells(tmp_path / "t.parquet", ["id"])
    with pytest.raises(kit.UserError, match="is a spreadsheet"):
        cells(tmp_path / "t.xlsx")
    monkeypatch.setattr(typed_tables, "MAX_PARQUET_BYTES", 500)
    with pytest.raises(kit.UserError, match="500 bytes, which is the limit"):
        cells(tmp_path / "t.parquet", ["a"])


SPANS = [
    {"id": "n1", "label": "tool", "annotator": "ann", "left": '"', "span": "left", "right": '" there'},
    {"id": "n2", "label": "bird", "annotator": "bob", "left": "We saw ", "span": "a, b", "right": ""},
]


def spans(root):
    return kit.Data.model_validate({"class": "Spans", "root": str(root), "holdout": 0})


def values(source):
    return [[row.get(name) for name in ("label", "left", "span", "right")] for row in examples(source)]


def test_a_span_header_is_read_by_its_names_in_any_order(tmp_path):
    for order in itertools.islice(itertools.permutations(SPANS[0]), 0, None, 7):
        lines = ["Spans of 2024", "\t".join(order), *("\t".join(row[name] for name in order) for row in SPANS)]
        (tmp_path / "train.tsv").write_text("\n".join(lines))
        data = spans(tmp_path).prepare()
        assert data.labels == ["bird", "tool"]
        assert values(data.splits["train"]) == [[1, '"', "left", '" there'], [0, "We saw ", "a, b", ""]]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl"])
def test_spans_come_in_other_tables_too(tmp_path, suffix):
    with open(path := tmp_path / f"train.{suffix}", "w", newline="") as file:
        if suffix == "jsonl":
            file.writelines(json.dumps(row) + "\n" for row in SPANS)
        else:
            csv.writer(file, "excel" if suffix == "csv" else "excel-tab").writerows(
                [SPANS[0], *map(dict.values, SPANS)]
            )
    source = spans(tmp_path).prepare().splits["train"]
    assert list(source.ids) == ["n1", "n2"]
    assert values(source) == [[1, '"', "left", '" there'], [0, "We saw ", "a, b", ""]]
    assert values(spans(tmp_path).open(str(path), Facts()))[1] == [None, "We saw ", "a, b", ""]


def test_a_list_of_ids_is_read_by_its_header(tmp_path):
    (tmp_path / "train.csv").write_text("sep=;\nMy list\nfold;Image ID\n1;b.png\n")
    assert listed(str(tmp_path / "train.csv"), {"1": "one", "b": "bee"}) == {"b": "bee"}
