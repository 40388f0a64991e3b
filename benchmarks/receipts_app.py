"""`examples/receipts.py`, in the words that every release knows."""

import datetime
import os
from decimal import Decimal

from pydantic import BaseModel, Field

from redraft import Agent, App, Grounded


class Receipt(BaseModel):
    company: str = Field(min_length=2)
    date: datetime.date
    total: Decimal = Field(gt=0)


checks = [Grounded("company", "date", "total")]
app = App(Agent(os.environ["AGENT_NAME"], Receipt, checks=checks, max_retries=0))
