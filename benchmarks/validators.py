"""Accuracy and speed of the reader and the checks on public data.

Usage: python benchmarks/validators.py DATA_FOLDER [--misses]

The folder holds receipts.jsonl, replies.jsonl and sql.jsonl; docs/figures.md names the sources.
"""

import argparse
import json
import random
import re
import sqlite3
import statistics
import time
from collections import Counter
from contextlib import closing
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path

from dateutil import parser as date_parser
from pydantic import BaseModel

from redraft_validators import Grounded, Output, Parsed, SqlExplains

LARGEST_DOCUMENT = 262_144


class Receipt(BaseModel):
    company: str
    date: date
    total: Decimal | None


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def milliseconds(function, *arguments, repeat=3):
    times = []
    for _ in range(repeat):
        start = time.process_time()
        function(*arguments)
        times.append(time.process_time() - start)
    return 1000 * statistics.median(times)


def share(part, whole):
    return f"{part} of {whole} ({part / whole:.1%})"


def labelled(row):
    label = row["expected"]
    year_first = re.match(r"20\d\d[-/.]?[01]\d", label["date"])
    total = re.sub(r"[^\d.-]", "", label["total"])
    return Receipt(
        company=label["company"],
        date=date_parser.parse(label["date"].strip("()"), dayfirst=not year_first).date(),
        total=total or None,
    )


def falsified(record, other, text, chance):
    """Changed values. Those that a plain search finds in the receipt are left out."""
    letters = re.sub(r"\W", "", text.lower())
    for company in (other.company, record.company + " Trading", "X" + record.company[1:]):
        if re.sub(r"\W", "", company.lower()) not in letters:
            yield "company", company
    for day in (other.date, record.date + timedelta(chance.choice([-365, -30, -1, 1, 30, 365]))):
        spellings = (f"{day:%d%m%y}", f"{day:%d%m%Y}", f"{day:%m%d%Y}", f"{day:%d%b%Y}".lower())
        if day != record.date and not any(spelling in letters for spelling in spellings):
            yield "date", day
    if record.total:
        nudge = Decimal(chance.randint(1, 999)) / 100
        tail = Decimal(f"{abs(record.total):.2f}"[1:])
        for total in (other.total, record.total + nudge, record.total * 10, tail):
            if total and not re.search(rf"(?<![\d.]){total:.2f}".replace(".", r"\."), text):
                yield "total", total


def grounding(folder, miss):
    receipts = [(labelled(row), row["text"]) for row in rows(folder / "receipts.jsonl")]
    check, chance = Grounded("company", "date", "total"), random.Random(0)
    passed, tried, caught = 0, Counter(), Counter()
    for record, text in receipts:
        violations = check(record, text)
        passed += not violations
        for violation in violations:
            miss("rejected", getattr(record, violation.field), violation.message)
        for field, value in falsified(record, chance.choice(receipts)[0], text, chance):
            found = Grounded(field)(record.model_copy(update={field: value}), text)
            tried[field] += 1
            caught[field] += bool(found)
            if not found:
                miss("accepted", field, value)
    print("True receipts that pass:", share(passed, len(receipts)))
    print("False values caught:", share(caught.total(), tried.total()))
    for field in tried:
        print(f"  {field}:", share(caught[field], tried[field]))

    false = Receipt(company="Nowhere Trading", date=date(1999, 1, 1), total="98765.43")
    true_ms = statistics.mean(milliseconds(check, *receipt) for receipt in receipts)
    false_ms = statistics.mean(milliseconds(check, false, text) for _, text in receipts)
    print(f"A receipt: {true_ms:.2f} ms true, {false_ms:.2f} ms with three false values")
    everything = "\n".join(text for _, text in receipts)
    everything *= 1 + 10 * LARGEST_DOCUMENT // len(everything)
    for size in (
        LARGEST_DOCUMENT // 100,
        LARGEST_DOCUMENT // 10,
        LARGEST_DOCUMENT,
        10 * LARGEST_DOCUMENT,
    ):
        times = [milliseconds(check, r, everything[:size]) for r in (receipts[0][0], false)]
        print(f"  {size} characters: {times[0]:.0f} ms true, {times[1]:.0f} ms false")


def written_in(value, reply):
    """Whether a key's whole value is in the reply, judged without the reader's own code."""
    key, text = value
    escapes = {"\n": r"\\n", "\t": r"\\t", "\r": r"\\r", '"': r'\\"', "\\": r"\\\\", "'": r"\\'"}
    pattern = "".join(
        rf"(?:{re.escape(c)}|{escapes.get(c, '(?!)')}|\\u(?i:{ord(c):04x}))" for c in str(text)
    )
    return re.search(rf"""{key}"\s*:\s*(["']?){pattern}\1\s*(?:,\s*["}}]|\}})""", reply)


def reading(folder, miss):
    class Reply(BaseModel):
        reasoning: str
        answer: str | int | float

    output, replies = Output(Reply), [row["reply"] for row in rows(folder / "replies.jsonl")]
    read = changed = 0
    for reply in replies:
        result = output.read(reply, "")
        if isinstance(result, Parsed):
            read += 1
            changed += not all(written_in(value, reply) for value in result.data.items())
        else:
            miss("asked again", result.violations[0].message)
    print(f"Replies read with no second call: {share(read, len(replies))}; {changed} changed")

    output = Output(Receipt)
    clean = '{"record": {"company": "Acme", "date": "2018-06-01", "total": 12.50}}'
    each = milliseconds(lambda: [output.read(clean, "") for _ in range(1000)])
    print(f"A clean answer: {each:.0f} µs")
    for size in (10_000, 100_000, 1_000_000):
        pieces = ("{", '{"a":1,} ', '{"a":" "', "<think></think>", "[{},", '"a', "\\", "{a:1}/*")
        answers = [(piece * size)[:size] for piece in pieces]
        answers.append('{"company": [' + "1," * (size // 2 - 10) + "]}")
        slowest = max(milliseconds(output.read, answer, "", repeat=1) for answer in answers)
        print(f"  slowest of {len(answers)} hostile answers of {size} characters: {slowest:.0f} ms")


def misspellings(query, ddl):
    """The query with one use of a table or column misspelt, bare and in double quotes."""
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(ddl)
        listing = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
        names = {name.lower() for pair in connection.execute(listing) for name in pair}
    for word in re.finditer(r"""'[^']*'|"[^"]*"|\w+\b(?!\s*\()""", query):
        if word[0].lower() in names:
            for wrong in (f"{word[0]}q", f'"{word[0]}q"'):
                yield query[: word.start()] + wrong + query[word.end() :]


def sql(folder, miss):
    queries = rows(folder / "sql.jsonl")
    check = SqlExplains("sql", ddl=lambda document: document)
    passed = tried = caught = 0
    for row in queries:
        violations = check({"sql": row["expected_sql"]}, row["ddl"])
        passed += not violations
        for violation in violations:
            miss("rejected", row["expected_sql"], violation.message)
        for query in misspellings(row["expected_sql"], row["ddl"]):
            found = check({"sql": query}, row["ddl"])
            tried, caught = tried + 1, caught + bool(found)
            if not found:
                miss("accepted", query)
    each = statistics.mean(
        milliseconds(check, {"sql": r["expected_sql"]}, r["ddl"]) for r in queries
    )
    print(f"Queries that pass: {share(passed, len(queries))}, {each:.1f} ms each")
    print("Misspelt queries caught:", share(caught, tried))


if __name__ == "__main__":
    command = argparse.ArgumentParser(description=__doc__)
    command.add_argument("folder", type=Path)
    command.add_argument("--misses", action="store_true", help="print each wrong verdict")
    options = command.parse_args()
    for measure in (grounding, reading, sql):
        measure(options.folder, print if options.misses else lambda *_: None)
