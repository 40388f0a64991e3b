"""A mixed inbox is sorted, and each invoice and credit note is booked once in PostgreSQL.

docs/jobs/invoices.md walks through it.
"""

import contextlib
import datetime
import os
import re
from decimal import Decimal

import psycopg
from psycopg.types.json import Jsonb
from pydantic import BaseModel, Field

from redraft import (
    Agent,
    App,
    Escalate,
    Grounded,
    Inbox,
    Review,
    Step,
    Unavailable,
    Violation,
    Workflow,
)

TABLES = """
    create table if not exists vendor (id serial primary key, name text not null unique);
    create table if not exists booking (
        vendor integer not null references vendor,
        kind text not null,
        number text not null,
        issued date not null,
        amount numeric not null,
        lines jsonb not null,
        booked_by text not null,
        primary key (vendor, kind, number)
    );
"""
# One statement, so that the database decides a race. It returns whose booking stands.
BOOK = """
    insert into booking values (%s, %s, %s, %s, %s, %s, %s)
    on conflict (vendor, kind, number) do update set booked_by = booking.booked_by
    returning booked_by, amount
"""
ROOM = {"max_output_tokens": 4096}  # For a model that reasons first.


class Line(BaseModel):
    text: str
    amount: Decimal


class Bill(BaseModel):
    vendor: str = Field(min_length=2, description="the business that issued it")
    number: str = Field(min_length=1)
    date: datetime.date = Field(description="the day it was issued")
    lines: list[Line] = Field(min_length=1, description="every charge, tax and discount")
    total: Decimal = Field(description="as it is printed")


class Statement(BaseModel):
    vendor: str
    balance: Decimal


class Booking(BaseModel):
    vendor_id: int
    number: str
    amount: Decimal
    is_duplicate: bool


def query(sql, *values):
    try:
        with psycopg.connect(os.environ["DATABASE_URL"], connect_timeout=5) as database:
            cursor = database.execute(sql, values or None)
            return cursor.fetchall() if cursor.description else None
    except psycopg.OperationalError as error:
        # The document waits, and its answer is not paid for again.
        raise Unavailable("PostgreSQL does not answer") from error


def plain(name):
    return re.sub(r"\b(ltd|limited|inc|llc|gmbh)\b|\W", "", name.casefold())


def vendor_id(name):
    found = [
        id for id, known in query("select id, name from vendor") if plain(known) == plain(name)
    ]
    if len(found) != 1:
        # No correction can add a vendor, so this goes straight to a person.
        raise Escalate(f"{name} is not exactly one of the vendor table's names")
    return found[0]


def known_vendor(bill, document):
    vendor_id(bill.vendor)


def lines_add_up(bill, document):
    if (added := sum(line.amount for line in bill.lines)) != bill.total:
        return Violation("lines", f"add up to {added}, and the total is {bill.total}")
    return None


def booked(name, kind, amount_of):
    def book(context):
        bill, key = context.results["read"], context.idempotency_key
        vendor, amount = vendor_id(bill.vendor), amount_of(bill.total)
        lines = Jsonb(bill.model_dump(mode="json")["lines"])
        [(by, standing)] = query(
            BOOK, vendor, kind, plain(bill.number), bill.date, amount, lines, key
        )
        if standing != amount:
            raise Escalate(f"{bill.number} is booked already, for {standing}")
        # A step that runs again after a crash has the same key, so it is no duplicate of itself.
        return Booking(vendor_id=vendor, number=bill.number, amount=amount, is_duplicate=by != key)

    read = Agent(
        "read",
        Bill,
        instructions=f"Extract the {kind}.",
        checks=[
            Grounded("vendor", "number", "date", "lines[].amount", "total"),
            lines_add_up,
            known_vendor,
        ],
        review=Review(),
        **ROOM,
    )
    return Workflow(
        name, read, Step("book", book), result=lambda c: c.results["book"], output=Booking
    )


@contextlib.asynccontextmanager
async def lifespan(app):
    query(TABLES)
    yield


invoices = booked("invoices", "invoice", lambda total: total)
credits = booked("credits", "credit note", lambda total: -abs(total))
statements = Agent("statements", Statement, checks=[Grounded("vendor", "balance")], **ROOM)
kinds = {"invoice": invoices, "credit note": credits, "statement": statements, "other": None}
mail = Inbox("mail", kinds, review=Review(), **ROOM)
app = App(mail, invoices, credits, statements, name="payables", lifespan=lifespan)
