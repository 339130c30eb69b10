"""Reading text datasets from CSV, TSV, JSON Lines, fastText and CoNLL files."""

import csv
import io
import json
import tempfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

import batchscope as bs
from batchscope.sequence import DatasetError, load
from texts import written

PAIRS = [("good, very", "yes"), ("很 差", "no"), ("fine", "yes")]


def pairs(data):
    return [(example.text, example.label) for example in data]


def lines(data):
    return [int(data.source(index).rpartition(":")[2]) for index in range(len(data))]


@pytest.mark.parametrize(
    ("name", "content", "places"),
    [
        ("a.csv", 'text,label\n"good, very",yes\n很 差,no\nfine,yes\n', [2, 3, 4]),
        ("a.csv", "\ufeffLabel;Text;;\r\nyes;good, very;;\r\n;;;\r\n\r\nno;很 差;;\r\nyes;fine;;", [2, 5, 6]),
        (
            "a.csv",
            'Reviews, 2024\n\nid, Sentence ,category\n1,"good, very",yes\n2,很 差,no\n3,fine,yes',
            [4, 5, 6],
        ),
        ("a.csv", "sep=;\ntext;label\ngood, very;yes\n很 差;no\nfine;yes", [3, 4, 5]),
        ("a.tsv", "text\tlabel\rgood, very\tyes\r很 差\tno\rfine\tyes\r", [2, 3, 4]),
        ("a.txt", "good, very\tyes\n\n很 差\tno \nfine\tyes\n", [1, 3, 4]),
        ("a.txt", "__label__yes good, very\n很 差 __label__no\n\n__label__yes fine\n", [1, 2, 4]),
        (
            "a.jsonl",
            "\n".join(json.dumps({"label": label, "text": text}) for text, label in PAIRS),
            [1, 2, 3],
        ),
    ],
)
def test_every_way_to_write_it_reads_the_same(name, content, places):
    data = load(written(name, content))
    assert (pairs(data), lines(data)) == (PAIRS, places)


TEXTS = st.text('ab 中,;"\n\u2028', min_size=1).map(str.strip).filter(bool)


@given(st.lists(st.tuples(TEXTS, st.sampled_from(["x", "y z"])), min_size=1), st.sampled_from(",;\t"))
def test_whatever_the_csv_module_writes_reads_back_with_its_lines(rows, delimiter):
    content, starts = io.StringIO(), []
    for row in [("text", "label"), *rows]:
        starts.append(content.getvalue().count("\n") + 1)
        csv.writer(content, delimiter=delimiter).writerow(row)
    data = load(written(f"{tempfile.mkdtemp(dir='.')}/a.csv", content.getvalue()))
    assert (pairs(data), lines(data)) == (rows, starts[1:])


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        (
            "a.csv",
            "post,mood\nhi,yes\n",
            "Its columns are: 'post', 'mood'. Name the right ones with `text=` and",
        ),
        ("a.csv", "text,label\ngood, very,yes\n", "line 2, has 3 cells where there are 2 columns"),
        ("a.csv", 'text,label\nfine,yes\n"open,no\nmore,yes\n', "line 3: a quote is out of place"),
        (
            "a.csv",
            'text,label\n"open,no\nmore,no\nshut",no\n',
            "line 2: a quote opens here and takes in the rows",
        ),
        ("a.csv", "text,label\n", "holds no labelled text"),
        ("a.csv", " \n", "is empty"),
        ("a.xlsx", "PK", "can't be read as .xlsx"),
        ("a.csv", "__label__a,hello there", "give numbers"),
        ("a.jsonl", '{"text": "Ann", "label": [[0, 3, "PER"]]}', "each token needs a tag"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": \n', "line 2, is not a JSON object"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"label": 1}\n', "line 2, has no 'text'"),
        ("a.jsonl", '{"tokens": ["a"], "tags": ["O", "O"]}', "a.jsonl:1: there are 1 tokens but 2 tags"),
        ("a.conll", "Ann B-PER\nwent O\nhome\n", "line 3, has 1 of the 2 columns"),
        ("a.csv", "text,label,features\nhi,a,x:nan\n", "a.csv:2: the feature 'x' has the value nan"),
    ],
)
def test_what_cannot_be_read_is_named(name, content, expected):
    with pytest.raises(DatasetError) as caught:
        load(written(name, content))
    assert expected in str(caught.value)


@pytest.mark.parametrize(("encoding", "line"), [("gb18030", 3), ("utf-16", 1)])
def test_another_encoding_is_named_by_its_line_and_can_be_given(encoding, line):
    file = written("a.csv", "text,label\nfine,yes\n很差,no\n", encoding)
    with pytest.raises(DatasetError, match=f"line {line}, is not UTF-8.*encoding="):
        load(file)
    assert load(file, encoding=encoding)[1].text == "很差"


def test_unlabelled_rows_and_empty_texts_give_warnings():
    with pytest.warns(bs.BatchscopeWarning) as warnings:
        data = load(written("a.csv", "text,label\nfine,yes\nlost,\n,no\n"))
    unlabelled, empty = (str(warning.message) for warning in warnings)
    assert "a.csv:3" in unlabelled
    assert "a.csv:4" in empty
    assert pairs(data) == [("fine", "yes"), ("", "no")]


def test_whole_numbers_with_a_point_are_the_same_labels():
    assert load(written("a.csv", "text,label\na,1.0\nb,1\nc,1.5\n"), label_type="class").classes == [
        "1.5",
        "1",
    ]


def test_a_stray_quote_between_tabs_joins_no_lines():
    assert len(load(written("a.tsv", '"so\tyes\nfine\tno\nhe said"\tyes\n'))) == 3


def test_columns_by_name_or_number_and_side_features():
    data = load(written("a.csv", "q,y,f\nhi,a,city=Oslo age:0.5\nho,b,\n"), text="q", label="y", features="f")
    assert [example.features for example in data] == [{"city=Oslo": 1, "age": 0.5}, {}]
    assert pairs(load(written("b.csv", "a,hi\nb,ho\n"), text=1, label=0)) == [("hi", "a"), ("ho", "b")]


def test_conll_with_comments_hashtags_and_separators_that_are_a_tab():
    content = "-DOCSTART-\tO\n\n# intent = meet\n#fun\tO\nAnn\tB-PER\n\t\n# intent = go\nRome\tB-LOC"
    data = load(written("a.txt", content))
    assert [(each.text, each.tags) for each in data] == [
        (["#fun", "Ann"], ["O", "B-PER"]),
        (["Rome"], ["B-LOC"]),
    ]
    assert (lines(data), load("a.txt", label="intent").classes) == ([4, 8], ["go", "meet"])


@pytest.mark.parametrize(
    "content",
    [
        "B-PER\tAnn\nO\t10\xa0000\n",
        "word\ttag\nAnn\tB-PER\n10\xa0000\tO\n",
        "1\tAnn\tB-PER\tB-LOC\n2\t10\xa0000\tO\tO\n",
        "1\tAnn\tB-PER\t-\tme\n2\t10\xa0000\tO\t-\t-\n",
        "# sentence 1\nAnn B-NP B-PER\n10\xa0000 B-NP O\n",
    ],
)
def test_conll_has_its_tags_in_various_columns(content):
    (example,) = load(written("a.txt", content))
    assert (example.text, example.tags) == (["Ann", "10\xa0000"], ["B-PER", "O"])


def test_classes_that_look_like_tags_and_tags_that_are_read_as_classes():
    assert load(written("a.tsv", "fine\tB-grade\nbest\tS-grade\n")).classes == ["B-grade", "S-grade"]
    assert len(load(written("b.tsv", "S-1\thi\ta\n\nS-2\tho\tb\n"), text=1, label=2).classes) == 2
    for rows in ("Ann,B-PER\nran,O", "Ann ran,B-PER O", "\"['Ann', 'ran']\",\"['B-PER', 'O']\""):
        with pytest.warns(bs.BatchscopeWarning, match="look like tags"):
            load(written("a.csv", f"words,labels\n{rows}"))


def test_one_number_leaves_the_other_column_and_a_header_is_noticed():
    file = written("a.tsv", "a\thi\nb\tho\n")
    assert pairs(load(file, label=0)) == pairs(load(file, text=1)) == [("hi", "a"), ("ho", "b")]
    with pytest.warns(bs.BatchscopeWarning, match="looks like one"):
        load(written("a.csv", "post,mood\n" + "hi,a\n" * 3), text=0, label=1)


def test_files_that_were_joined_each_bring_a_byte_order_mark():
    assert pairs(load(written("a.txt", "\ufeff__label__a hi\n" * 2))) == [("hi", "a")] * 2


@pytest.mark.filterwarnings("ignore::batchscope.BatchscopeWarning")
@pytest.mark.parametrize(
    ("file", "count"),
    [
        ("banking77/train.csv", 10_003),
        ("banking77/test.csv", 3_080),
        ("wnut17/wnut17train.conll", 3_394),
        ("wnut17/emerging.dev.conll", 1_009),
        ("wnut17/emerging.test.annotated", 1_287),
        ("xsid_zh/zh.valid.conll", 300),
        ("xsid_zh/zh.test.conll", 500),
    ],
)
def test_public_data_loads_as_published(shared_data, file, count):
    data = load(shared_data / file)
    assert len(data) == count
    assert len(data.classes) == 77 if "banking" in file else "O" in data.classes
