import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from redraft.datasets import json_rows
from redraft.datasets.documents import BadEntry, Entry, RowFormat, read

CLEAN = [("1", "Café, two; three"), ("2", 'line\n"quoted"')]
CSV = 'id,text\n1,"Café, two; three"\n2,"line\n""quoted"""\n'
JSONL = '{"id": 1, "text": "Café, two; three"}\n{"id": "2", "text": "line\\n\\"quoted\\""}\n'


def load(name, content, **layout):
    with open(name, "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
    found = list(read(name, RowFormat(**layout), 1000))
    documents = [(each.id, each.text) for each in found if isinstance(each, Entry)]
    return documents, [f"{each.where}: {each.what}" for each in found if isinstance(each, BadEntry)]


SAVED = [
    ("a.csv", CSV),
    ("A.CSV", "\ufeff" + CSV.replace("\n", "\r\n")),
    ("a.csv", CSV.replace("\n", "\r")),
    ("a.csv", 'ID; Text \n1;"Café, two; three"\n;\n\n2;"line\n""quoted"""'),
    ("a.csv", "Export, March\n,\n" + CSV + ",\n,\n"),
    ("a.csv", "Export, March\n" + CSV),
    ("a.csv", "Account,12\nMonth,March\n\n" + CSV),
    ("a.csv", "sep=,\n" + CSV),
    ("a.csv", "Text\n" + CSV),
    ("a.csv", 'id,text,,\n1, "Café, two; three",,\nid,text,,\n2,"line\n""quoted""",,\n'),
    ("a.tsv", 'id\ttext\n1\tCafé, two; three\n2\t"line\n""quoted"""\n'),
    ("a.jsonl", JSONL),
    ("a.jsonl", "\ufeff\n" + JSONL.replace("\n{", "\r\n\r\n\ufeff{").replace("text", "Text")),
    ("a.json", JSONL),
    ("a.json", "\ufeff" + json.dumps(list(map(json.loads, JSONL.splitlines())), indent=2)),
]


@pytest.mark.parametrize(("name", "content"), SAVED)
def test_files_as_people_save_them_read_like_clean_ones(name, content):
    assert load(name, content) == (CLEAN, [])


@pytest.mark.parametrize(
    "content", [CSV, "Export\n\n" + CSV, "Export,\n" + CSV, "id;text\n1;Café, two\n"]
)
def test_a_whole_row_is_sent_as_json(content):
    documents, problems = load("a.csv", content, whole_row=True)
    assert (list(json.loads(documents[0][1])), problems) == (["id", "text"], [])


def test_one_column_has_no_delimiter():
    assert load("a.csv", "text\none, two; three\n") == ([("a.csv:2", "one, two; three")], [])
    assert load("a.csv", "# Export\n# March\ntext\none\n") == ([("a.csv:4", "one")], [])


@pytest.mark.parametrize("last", [[], ["If late, call me"], ["bye", "a, b, c"]])
def test_a_row_that_holds_the_columns_name_is_no_header(last):
    texts = ["first", "Please call, text, or write", *last]
    documents, problems = load("a.csv", "\n".join(["text", *texts]))
    assert ([text for _, text in documents], problems) == (texts, [])


def test_any_other_file_is_one_document():
    assert load("note.txt", "\ufeffone\r\ntwo") == ([("note.txt", "one\ntwo")], [])


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.csv", "id,text\n1,a\n2,b,c\n3,z\n", "a.csv:3: 3 cells"),
        ("a.csv", 'id,text\n1,a\n2,"open\n3,z\n', "a.csv:3: a quotation mark"),
        ("a.csv", 'id,text\n1,a\n2,"open\n3,"z"\n', "a.csv:3: a quotation mark"),
        ("a.csv", b"id,text\n1,a\n2,caf\xe9\n3,z\n", "a.csv:3: not UTF-8"),
        ("a.jsonl", '{"text":"a"}\n{"text":\n{"text":"z"}', "a.jsonl:2: not JSON"),
        ("a.jsonl", '{"text":"a"}\n{"body":"b"}\n{"text":"z"}', "a.jsonl:2: has no 'text'"),
        ("a.jsonl", '{"text":"a"}\n{"text":5}\n{"text":"z"}', "a.jsonl:2: 'text' is not text"),
        ("a.jsonl", '{"text":"a"}\n{"TEXT":"b","Text":"c"}\n{"text":"z"}', "a.jsonl:2: both"),
        ("a.jsonl", '{"text":"a"}\n' + "[" * 99_999 + '\n{"text":"z"}', "a.jsonl:2: not JSON"),
        (
            "a.jsonl",
            '{"text":"a"}\n' + "x" * 2**24 + 'x\n{"text":"z"}',
            "a.jsonl:2: the row has over",
        ),
        ("a.json", '[{"text":"a"},\n{"text": oops},\n{"text":"z"}]', "a.json:2: not JSON"),
        ("a.json", '[{"text":"a"},\n\n7,\n{"text":"z"}]', "a.json:3: a row must be"),
        ("a.json", '[{"text":"a"},\n{"text":"z"},', "a.json:2: the array is never closed"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_row_is_named_and_costs_no_other(name, content, said):
    documents, [problem] = load(name, content)
    assert [text for _, text in documents] == ["a", "z"]
    assert problem.startswith(said)


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.csv", "id,body\n1,a\n", "--text-field"),
        ("a.csv", "id,kind,body\na,text,hi\nb,email,bye\n", "--text-field"),
        ("a.csv", "id,kind\n1,text\n2,email\n", "--text-field"),
        ("a.csv", "id,kind\na,email\nb,text\nc,email\n", "--text-field"),
        ("a.csv", "text,Text,text\n1,a,b\n", "two columns"),
        ("a.csv", CSV.encode("utf-16"), "save the file as UTF-8"),
        ("a.txt", b"caf\xe9", "save the file as UTF-8"),
    ],
)
def test_a_file_that_cannot_be_read_says_why_once(name, content, said):
    documents, [problem] = load(name, content)
    assert documents == []
    assert said in problem


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.csv", "", "a.csv: the file is empty"),
        ("a.jsonl", "\ufeff\n \n", "a.jsonl: the file is empty"),
        ("a.json", "", "a.json: the file is empty"),
        ("a.jsonl", '[{"text":"a"}, {"text":"b"}]', "a.jsonl:1: this is a JSON array"),
        ("a.jsonl", '[\n{"text":"a"},\n{"text":"b"}\n]', "a.jsonl:1: a JSON array or object"),
        ("a.jsonl", '[{"text":"a"},\n{"text":"b"}]', "a.jsonl:1: a JSON array or object"),
        ("a.jsonl", '{\n"text":"a"\n}', "a.jsonl:1: a JSON array or object"),
        ("a.txt", "Total 5".encode("utf-16-le"), "a.txt: not UTF-8"),
    ],
)
def test_a_file_of_the_wrong_kind_is_named(name, content, said):
    documents, [problem] = load(name, content)
    assert (documents, problem.startswith(said)) == ([], True)


@pytest.mark.parametrize(
    "content",
    [
        'id\ttext\n1\t"Best buy\n2\tcable\n3\tscreen 15"\n4\tlast\n',
        'text\n"Best buy\ncable\nscreen 15"\nlast\n',
    ],
)
def test_stray_quotation_marks_do_not_join_the_rows_of_a_tsv(content):
    documents, [problem] = load("a.tsv", content)
    assert [text for _, text in documents] == ["last"]
    assert problem.startswith("a.tsv:2: lines 2 to 4 may be rows of their own")


@pytest.mark.parametrize("text", ["one\ntwo", "def f():\n\treturn 15", 'a\nb\t"c" 15'])
def test_a_tsv_cell_may_have_several_lines(text):
    quoted = text.replace('"', '""')
    assert load("a.tsv", f'id\ttext\n1\t"{quoted}"\n') == ([("1", text)], [])


@pytest.mark.parametrize(
    ("content", "remarks"),
    [
        ("id,kind\na,text\nb,email\n", ["a.csv:1: skipped 'id,kind', above the header on line 2"]),
        (
            "Export\n,\nMarch\n\n" + CSV,
            [
                "a.csv:1: skipped 'Export', above the header on line 5",
                "a.csv:3: skipped 'March', above the header on line 5",
            ],
        ),
        ("id,text\n", ["a.csv: the file has no rows"]),
        (CSV, []),
    ],
)
def test_what_is_skipped_is_reported(content, remarks):
    load("a.csv", content)
    assert [each for each in read("a.csv", RowFormat(), 1000) if isinstance(each, str)] == remarks


def test_a_zero_byte_for_a_ligature_is_text():
    text = "The o\0ce is e\0cient"
    assert load("a.txt", text) == ([("a.txt", text)], [])
    assert load("a.csv", f"id,text\n1,{text}\n") == ([("1", text)], [])
    assert load("a.jsonl", json.dumps({"id": 1, "text": text})) == ([("1", text)], [])


@given(st.lists(st.text('ab\\"[]{},\n', max_size=8), max_size=5), st.integers(1, 9))
def test_an_array_reads_the_same_wherever_its_chunks_end(texts, chunk):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_rows, "_CHUNK_CHARS", chunk)
        documents, problems = load("a.json", json.dumps([{"text": t, "n": [{}]} for t in texts]))
    assert ([text for _, text in documents], problems) == (texts, [])


@pytest.mark.parametrize(
    ("name", "head", "row"),
    [
        ("a.csv", "text\n", "%s\n"),
        ("a.jsonl", "", '{"text":"%s"}\n'),
        ("a.json", "[", '{"text":"%s"},'),
    ],
)
def test_files_stream(name, head, row):
    with open(name, "w") as file:
        file.write(head + row % ("x" * 1000) * 10_000)
    # In a process of its own, since what other tests leave behind allocates too.
    program = f"""if True:
        import tracemalloc
        from redraft.datasets.documents import Entry, RowFormat, read
        tracemalloc.start()
        count = sum(isinstance(each, Entry) for each in read({name!r}, RowFormat(), 2000))
        print(count, tracemalloc.get_traced_memory()[1])
    """
    count, peak = map(int, subprocess.check_output([sys.executable, "-c", program]).split())
    assert (count, peak < 2**21) == (10_000, True)
