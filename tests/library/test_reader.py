"""The reader that learns, by itself: what it reads, and what it keeps."""

import datetime
import gc
import random
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from redraft.correction.learn import slots_of
from redraft.learning.reader import window as windows
from redraft.learning.reader.reader import Reader
from redraft.learning.reader.window import Window
from redraft_validators import Output
from slips import EXAMPLES, Slip, slip


def taught(examples, output=Slip, tenant=None):
    window = Window(list(slots_of(Output(output).shape)), None)
    for number, (text, record) in enumerate(examples):
        window.add(str(number), text, record, tenant)
    return window


def read(window, text, tenant=None):
    while window.studied < window.noted:
        window.study()
    return window.read(text, tenant)


def test_it_reads_known_layouts_and_is_sure_only_of_those():
    window = taught(EXAMPLES)
    for text, record in map(slip, range(100, 112)):
        opinion = read(window, text)
        assert (opinion.record, opinion.confidence > 0.9) == (record, True)
    text, record = slip(100, "Heron and Daughters")
    assert read(window, text).record == record
    assert read(window, "Dear Tom, see you on 3 May 2027. Bring 12.50").confidence < 0.2


def test_it_is_less_sure_of_the_next_best_where_the_value_is_missing():
    window, sure = taught(EXAMPLES), 0
    for text, record in map(slip, range(100, 112)):
        torn = "\n".join(line for line in text.split("\n") if record["total"] not in line)
        confidence = read(window, torn).confidence
        assert confidence < read(window, text).confidence
        sure += confidence >= 0.9
    # The last item now stands where the total did. The docs state this limit.
    assert sure <= 6


class Dated(BaseModel):
    day: datetime.date


@pytest.mark.parametrize("form", ["%d/%m/%y", "%m/%d/%y", "%y-%m-%d"])
def test_it_learns_the_order_of_a_date_and_keeps_to_its_century(form):
    def row(day):
        return f"Booked {day:{form}}\nLeaves 14 June 2025", {"day": day.isoformat()}

    days = (datetime.date(2025, 1, 3) + datetime.timedelta(41 * n) for n in range(12))
    window, ahead = taught(map(row, days), Dated), datetime.date.today().year + 2
    for text, record in map(row, (datetime.date(2025, 4, 4), datetime.date(ahead, 1, 8))):
        assert read(window, text).record == record


class Sender(BaseModel):
    address: str


class Letter(BaseModel):
    sender: Sender
    pages: int
    fee: Decimal | None
    reference: str = ""


def test_it_reads_inner_fields_texts_of_several_lines_and_values_that_may_be_absent():
    def row(number):
        own = random.Random(number)
        lines = [f"{own.randint(1, 99)} {own.choice(['Mill', 'Bay', 'Oak'])} Lane,", "Leeds,", "UK"]
        fee, pages = own.randint(1000, 9000) if number % 2 else None, own.randint(2, 40)
        text = "From\n" + "\n".join(lines) + f"\nDear all\nPages: {pages}\n"
        text += f"Gebühr {fee // 1000}.{fee % 1000:03},50 €\nBye" if fee else "Bye"
        record = {"sender": {"address": " ".join(lines)}, "pages": pages}
        return text, record | {"fee": fee and f"{fee}.50"}

    window = taught(map(row, range(20)), Letter)
    for text, record in map(row, range(50, 56)):
        assert read(window, text).record == record


def test_it_reads_a_script_with_no_spaces():
    def row(number, shop):
        month, total = number % 12 + 1, number * 7 + 100
        text = f"領収書\n発行者{shop}御中\n2025年{month}月3日\n合計{total}円 税8円"
        return text, {"sender": shop, "day": f"2025-{month:02}-03", "total": str(total)}

    shops = ["山田商店", "東京電気店", "青木書房", "中村屋"]
    window = taught(row(n, shops[n % 4]) for n in range(16))
    text, record = row(77, "松本花店")
    assert read(window, text).record == record


def test_a_spelling_is_that_of_the_tenants_own_reviews():
    spelt = [(text, record | {"sender": record["sender"].upper()}) for text, record in EXAMPLES]
    window, (text, record) = taught(spelt, tenant=b"a"), slip(99)
    assert read(window, text, b"b").confidence == 0
    window.add("own", *slip(96), b"b")
    assert read(window, text, b"a").record["sender"] == "FERNHILL TIMBER"
    assert read(window, text, b"b").record == record


def test_each_tenant_keeps_its_own_way_to_label():
    window = taught([(text, each | {"total": "9999"}) for text, each in EXAMPLES * 2], tenant=b"a")
    window.add("own", *slip(96), b"b")
    text, record = slip(99)
    totals = [read(window, text, each).record["total"] for each in (b"a", b"b")]
    assert totals == ["9999.00", record["total"]]


def test_a_spelling_is_reused_only_for_what_is_written_the_same():
    window = taught([slip(number, "Unit 1 23") for number in range(0, 18, 3)])
    text, record = slip(99, "Unit 12 3")
    assert read(window, text).record == record


class Priced(Slip):
    currency: str | None = "EUR"


@pytest.mark.parametrize("none", [{}, {"currency": None}])
def test_it_says_no_value_as_its_lessons_do_and_only_once_it_has_seen_one(none):
    window = taught([(text, record | none) for text, record in EXAMPLES], Priced)
    assert read(window, slip(99)[0]).confidence == 0
    for number in range(30, 42):
        (text, record), has = slip(number), number % 2 == 0
        own = {"currency": "CHF"} if has else none
        window.add(f"later {number}", text + "\nPaid in CHF" * has, record | own, None)
    text, record = slip(99)
    assert read(window, text).record == record | none
    assert read(window, f"{text}\nPaid in CHF").record == record | {"currency": "CHF"}


def test_after_an_erasure_it_is_as_if_that_had_never_been_learnt():
    def choices(window):
        return [each for _, each in read(window, text).fields]

    text, record = slip(99, "Secret Holdings")
    window, without = taught([*EXAMPLES, (text, record)]), choices(taught(EXAMPLES))
    assert choices(window) != without
    window.remove(str(len(EXAMPLES)))
    assert window.read(text, None) is None
    assert choices(window) == without


@pytest.mark.parametrize(("limit", "size"), [("LESSONS", 5), ("CHARS", 600)])
def test_it_studies_and_keeps_only_the_latest(monkeypatch, limit, size):
    monkeypatch.setattr(windows, limit, size)
    learnt, learn = [], Reader.learn
    monkeypatch.setattr(Reader, "learn", lambda *given: learnt.append(1) or learn(*given))
    window = taught(map(slip, range(1000)))
    read(window, "")
    assert 4 <= len(learnt) <= 6
    for number in range(30):
        text, record = slip(number, f"Shop{number}")
        window.add(f"later {number}", text, record | {"sender": f"SHOP{number}"}, None)
        read(window, text)
    kept = {each for each in reachable(window) if isinstance(each, str) and each[:4] == "SHOP"}
    assert {"SHOP29", "SHOP26"} <= kept <= {f"SHOP{number}" for number in range(18, 30)}

    # The reader may know one that has left the window.
    window.remove(f"later {min(kept)[4:]}")
    assert min(kept) not in [each for each in reachable(window) if isinstance(each, str)]


def reachable(root):
    seen, left = {id(root): root}, [root]
    while left:
        for each in gc.get_referents(left.pop()):
            if id(each) not in seen and not isinstance(each, type) and not callable(each):
                seen[id(each)] = each
                left.append(each)
    return seen.values()


def test_a_text_past_the_limit_is_neither_learnt_nor_read():
    text, record = slip(1)
    assert read(taught([(text + " " * 32_000, record)]), text) is None
    assert read(taught(EXAMPLES), text + " " * 32_000) is None


PIECES = [*".,:-/\t\n\r ()€日\u200b\u0301ß", "12", "1e99", "0", "3.50", "04/05/06", "May", "<b>"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@pytest.mark.filterwarnings("error")
@settings(max_examples=60, derandomize=True, deadline=None)
@given(TEXTS, TEXTS, TEXTS)
def test_any_text_and_any_label_can_be_learnt_and_read(text, label, other):
    window = taught([(text + label, dict.fromkeys(Slip.model_fields, label)), slip(1)])
    for each in (text + label, other):
        assert 0 <= read(window, each).confidence <= 1
