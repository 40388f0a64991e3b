"""A scanned receipt becomes its company, date and total, each of which must be on the receipt."""

import datetime
from decimal import Decimal

from pydantic import BaseModel, Field

from redraft import Agent, App, Grounded, Learn, Review


class Receipt(BaseModel):
    company: str = Field(min_length=2, description="the business that issued it")
    date: datetime.date
    total: Decimal = Field(gt=0, description="the amount due")


receipts = Agent(
    "receipts",
    Receipt,
    instructions="Extract the receipt. Its dates are written day first.",
    examples=[
        (
            "HARBOUR HARDWARE LTD\n12 QUAY ROAD\nDATE: 23/11/2019 10:41\nHINGE 2 X 3.40\n6.80\n"
            "GLUE\n4.15\nTOTAL\n10.95\nCASH\n20.00\nCHANGE\n9.05",
            {"company": "HARBOUR HARDWARE LTD", "date": "2019-11-23", "total": "10.95"},
        )
    ],
    checks=[Grounded("company", "date", "total")],
    max_output_tokens=4096,  # Room for a model that reasons first.
)
app = App(receipts)

# The same with a person behind it, and their decisions as its examples.
reviewed = Agent(
    "receipts",
    Receipt,
    instructions=receipts.instructions,
    examples=receipts.examples,
    checks=receipts.checks,
    max_output_tokens=4096,  # Room for a model that reasons first.
    nearest_examples=1,
    review=Review(max_error=0.05),
)

# And with a reader that learns from those decisions, and answers by itself once it is sure.
learning = Agent(
    "receipts",
    Receipt,
    instructions=receipts.instructions,
    examples=receipts.examples,
    checks=receipts.checks,
    max_output_tokens=4096,  # Room for a model that reasons first.
    nearest_examples=1,
    review=Review(max_error=0.05),
    learn=Learn(answer_above=0.9),
)
