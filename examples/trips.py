"""A traveller's message becomes a round trip. If the dates cannot be right, we ask again."""

from datetime import date

from pydantic import BaseModel

from redraft import Agent, App, Context, Grounded, Violation


class Trip(BaseModel):
    destination: str
    departure_date: date
    return_date: date


def returns_after_leaving(trip: Trip, document: str):
    if trip.return_date < trip.departure_date:
        yield Violation("return_date", f"cannot be before departure_date ({trip.departure_date})")


def ask_for_the_dates(context: Context):
    return {"ask_traveller": "Which day do you leave, and which day do you come back?"}


trips = Agent(
    "trips",
    Trip,
    instructions="Extract the round trip that the traveller asks for.",
    examples=[
        (
            "I need to be in Oslo from 9 February 2027 and fly home on 12 February 2027.",
            Trip(
                destination="Oslo", departure_date=date(2027, 2, 9), return_date=date(2027, 2, 12)
            ),
        )
    ],
    checks=[returns_after_leaving, Grounded("destination", "departure_date", "return_date")],
    fallback=ask_for_the_dates,
    max_output_tokens=4096,  # Room for a model that reasons first.
)
app = App(trips)
