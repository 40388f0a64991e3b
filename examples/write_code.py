"""A task and its tests become Python that passes them, in a sandbox. Needs bubblewrap.

Each document is a JSON object with `text` and `tests`:

    redraft run examples/write_code.py examples/write_code.jsonl --whole-row
"""

import json

from pydantic import BaseModel

from redraft import Agent, App, Context, PassesTests


class Solution(BaseModel):
    code: str


def tests(document: str) -> list[str]:
    return json.loads(document)["tests"]


def task_and_tests(context: Context) -> str:
    row = json.loads(context.document)
    return "\n".join([row["text"], "It must pass:", *row["tests"]])


solutions = Agent(
    "solutions",
    Solution,
    instructions="Write the Python function that the task asks for, without its tests.",
    examples=[
        (
            "Write a function that doubles a number.\nIt must pass:\nassert double(2) == 4",
            Solution(code="def double(n):\n    return n * 2"),
        )
    ],
    prompt=task_and_tests,
    checks=[PassesTests("code", tests=tests)],
    max_output_tokens=4096,  # Room for a model that reasons first.
)
app = App(solutions)
