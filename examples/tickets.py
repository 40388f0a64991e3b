"""Keeps a compacted topic of triaged tickets current with a help desk's own topic of tickets.

docs/jobs/tickets.md walks through it.
"""

import datetime
from typing import Literal

from pydantic import BaseModel, Field

from redraft import Agent, App, Grounded, Source, Workflow

EMAIL = r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+"
# Nine digits or more, as in a telephone's or a card's number.
LONG_NUMBER = r"\+?\d(?:[ ()./-]{0,2}\d){8,}"


class Triage(BaseModel):
    team: Literal["billing", "shipping", "technical"] = Field(description="who should answer")
    urgent: bool = Field(description="whether the customer cannot work or is losing money")
    order_number: str | None = Field(default=None, description="if the ticket names one")
    contact: str | None = Field(default=None, description="where the customer wants the reply")


class Ticket(Triage):
    customer_id: int
    opened: datetime.date


def enriched(context):
    envelope = context.document.value
    own = {name: envelope[name] for name in ("customer_id", "opened")}
    return context.results["read"].model_dump() | own


read = Agent(
    "read",
    Triage,
    instructions="Triage the support ticket.",
    checks=[Grounded("order_number", "contact")],
    redact=[EMAIL, LONG_NUMBER],
    max_output_tokens=4096,  # Room for a model that reasons first.
)
triage = Workflow(
    "triage",
    read,
    source=Source("tickets", start="latest", ordered=True, text="body"),
    result=enriched,
    output=Ticket,
    publish_as="avro",
)
app = App(triage, name="triage")
