"""Invoices are checked against a supplier table, reviewed where doubtful, and booked in PostgreSQL.

docs/jobs/invoices.md walks through it.
"""

import contextlib
import datetime
import os
from decimal import Decimal

import psycopg
from pydantic import BaseModel, Field

from redraft import Agent, App, Escalate, Grounded, Review, Step, Unavailable, Workflow

TABLES = """
    create table if not exists supplier (id serial primary key, name text not null unique);
    create table if not exists invoice (
        supplier integer not null references supplier,
        number text not null,
        issued date not null,
        total numeric not null,
        primary key (supplier, number)
    );
"""


class Invoice(BaseModel):
    supplier: str = Field(min_length=2, description="the business that issued it")
    number: str = Field(min_length=1, description="the invoice number")
    date: datetime.date = Field(description="the day it was issued")
    total: Decimal = Field(gt=0, description="the amount due")


def query(sql, *values):
    try:
        with psycopg.connect(os.environ["DATABASE_URL"], connect_timeout=5) as database:
            cursor = database.execute(sql, values or None)
            return cursor.fetchone() if cursor.description else None
    except psycopg.OperationalError as error:
        # The document waits, and its answer is not paid for again.
        raise Unavailable("PostgreSQL does not answer") from error


def supplier_id(name):
    found = query("select id from supplier where lower(name) = lower(%s)", name)
    return found and found[0]


def known_supplier(invoice, document):
    # No correction can add a supplier, so this goes straight to a person.
    if not supplier_id(invoice.supplier):
        raise Escalate(f"{invoice.supplier} is not in the supplier table")


def book(context):
    invoice = context.results["read"]
    # A step may run twice, and a supplier may send an invoice twice.
    query(
        "insert into invoice values (%s, %s, %s, %s) on conflict do nothing",
        *(supplier_id(invoice.supplier), invoice.number, invoice.date, invoice.total),
    )


@contextlib.asynccontextmanager
async def lifespan(app):
    query(TABLES)
    yield


read = Agent(
    "read",
    Invoice,
    instructions="Extract the invoice.",
    checks=[Grounded("supplier", "number", "date", "total"), known_supplier],
    nearest_examples=1,
    review=Review(max_error=0.05),
    max_output_tokens=4096,  # Room for a model that reasons first.
)
payables = Workflow("payables", read, Step("book", book), result=lambda c: c.results["read"])
app = App(payables, lifespan=lifespan)
