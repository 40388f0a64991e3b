"""Keeps a compacted topic of triaged tickets current with a help desk's own topic of tickets."""

from typing import Literal

from pydantic import BaseModel, Field

from redraft import Agent, App, Grounded, Source


class Triage(BaseModel):
    team: Literal["billing", "shipping", "technical"] = Field(description="who should answer")
    urgent: bool = Field(description="whether the customer cannot work or is losing money")
    order_number: str | None = Field(default=None, description="if the ticket names one")


triage = Agent(
    "triage",
    Triage,
    instructions="Triage the support ticket.",
    checks=[Grounded("order_number")],
    max_output_tokens=4096,  # Room for a model that reasons first.
    # Each message is a ticket's latest version, as JSON, under the ticket's id.
    source=Source("tickets", start="latest", ordered=True, text="body"),
)
app = App(triage, name="triage")
