"""Made-up delivery slips of a few layouts, for the reader that learns."""

import datetime
import random
from decimal import Decimal

from pydantic import BaseModel, Field

LAYOUTS = {
    "Fernhill Timber": "DELIVERY\n{who}\nSawmill Road\nSent {day:%d/%m/%y}\n{items}To pay {sum}\n",
    "Lantern Print": "{who}\nCanal Street\n{items}Balance due\t{sum}\nPrinted {day:%d %b %Y}\n",
    "Oslo Fisk AS": "Faktura\nKaia 4\nFra: {who}\nDato: {day:%d.%m.%Y}\n{items}Sum NOK {sum}\n",
}
# An app's file, less the agent's options.
SOURCE = """
import datetime, decimal
class Slip(BaseModel):
    sender: str
    day: datetime.date
    total: decimal.Decimal
app = App(Agent(NAME, Slip, %s))
"""


class Slip(BaseModel):
    sender: str
    day: datetime.date
    total: Decimal = Field(gt=0)


def slip(number, sender=None):
    """Its text and its record. The last number on it, 9999.00, is never the total."""
    chance, usual = random.Random(number), list(LAYOUTS)[number % len(LAYOUTS)]
    day = datetime.date(2025, 1, 1) + datetime.timedelta(chance.randrange(700))
    prices = [Decimal(chance.randrange(100, 9000)).scaleb(-2) for _ in range(chance.randint(2, 4))]
    items = "".join(f"{chance.choice(['Nails', 'Rope', 'Glue'])} {each}\n" for each in prices)
    text = LAYOUTS[usual].format(who=sender or usual, day=day, items=items, sum=sum(prices))
    record = {"sender": sender or usual, "day": day.isoformat(), "total": str(sum(prices))}
    return f"{text}Credit limit 9999.00", record


EXAMPLES = [slip(number) for number in range(18)]
