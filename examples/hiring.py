"""A workflow with every kind of step: read a hire, open an account, order a laptop, invite.

The company's systems are a folder of files here, so that you can watch steps being done and undone.
No laptops can be sent to Research, so that hire's account is closed again.
"""

import os
import tempfile
from pathlib import Path

from pydantic import BaseModel, EmailStr

from redraft import (
    Agent,
    App,
    Chain,
    Context,
    Grounded,
    Loop,
    Parallel,
    Step,
    When,
    Workflow,
    backoff,
)

SYSTEMS = Path(os.environ.get("HIRING_FOLDER", Path(tempfile.gettempdir()) / "redraft-hiring"))


class Hire(BaseModel):
    name: str
    email: EmailStr
    department: str
    clearance_level: int


read_note = Agent(
    "hire",
    Hire,
    instructions="Extract the new employee from the manager's note.",
    checks=[Grounded("name", "email", "department", "clearance_level")],
    max_output_tokens=4096,  # Room for a model that reasons first.
)


def entry(context: Context) -> Path:
    # A step may run twice after a crash. Named by its key, the second run changes nothing.
    return SYSTEMS / f"{context.agent}-{context.idempotency_key}"


def create(context: Context) -> str:
    SYSTEMS.mkdir(parents=True, exist_ok=True)
    entry(context).write_text(context.results["hire"].email)
    return f"{context.agent} for {context.results['hire'].name}"


def remove(context: Context) -> None:
    entry(context).unlink(missing_ok=True)


def order_laptop(context: Context) -> str:
    if context.results["hire"].department == "Research":
        raise LookupError("no laptop is in stock for Research")
    return create(context)


def book_next_course(context: Context) -> int:
    create(context)
    return context.results.get("courses", 0) + 1


def has_a_course_for_each_level(context: Context) -> bool:
    return context.results["courses"] >= context.results["hire"].clearance_level


hiring = Workflow(
    "hiring",
    read_note,
    Step("account", create, undo=remove),
    Parallel(
        Step("laptop", order_laptop, undo=remove, timeout_seconds=30),
        Chain(Step("desk", create, undo=remove), Step("badge", create, undo=remove)),
    ),
    When(
        lambda context: context.results["hire"].clearance_level >= 2,
        Loop(Step("courses", book_next_course, undo=remove), until=has_a_course_for_each_level),
        otherwise=Step("handbook", create, undo=remove),
    ),
    on_error=backoff(OSError),
)
app = App(hiring)
