"""Long contracts become a spreadsheet in which each value has its quote and page, with no Kafka.

docs/jobs/contracts.md walks through it.
"""

import datetime
from decimal import Decimal

from pydantic import BaseModel, Field

from redraft import Agent, App, Grounded, Split


class Payment(BaseModel):
    due: datetime.date
    amount: Decimal = Field(gt=0)


class Finding(BaseModel):
    answer: bool
    quote: str = Field(description="the words of the contract that show it")


class Summary(BaseModel):
    text: str = Field(description="one sentence")
    quote: str = Field(description="the words of the contract that it rests on most")


class Contract(BaseModel):
    customer: str = Field(description="the party that pays")
    supplier: str = Field(description="the party that is paid")
    governing_law: str | None = Field(description="the country or state whose law applies")
    renews: Finding | None = Field(description="whether it renews by itself; null if not said")
    summary: Summary = Field(description="what the supplier is to do")
    payments: list[Payment] = Field(description="every payment that has a date")


contracts = Agent(
    "contracts",
    Contract,
    instructions="Extract the contract's terms.",
    checks=[
        Grounded("customer", "supplier", "governing_law", "payments"),
        Grounded("renews.quote", "summary.quote"),
    ],
    # Small, so that the sample has several parts. The default of 24,000 suits most models.
    split=Split(characters=1500),
)
app = App(contracts)
