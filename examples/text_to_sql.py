"""A question and a schema become a query that the database accepts.

Each document is a JSON object with `question` and `ddl`:

    redraft run examples/text_to_sql.py examples/text_to_sql.jsonl --whole-row
"""

import json

from pydantic import BaseModel

from redraft import Agent, App, Context, SqlExplains


class Query(BaseModel):
    sql: str


def schema(document: str) -> str:
    return json.loads(document)["ddl"]


def schema_and_question(context: Context) -> str:
    row = json.loads(context.document)
    return f"{' '.join(row['ddl'].split())}\n\nQuestion: {row['question']}"


queries = Agent(
    "queries",
    Query,
    instructions="Write one SQLite query that answers the question from the tables given.",
    examples=[
        (
            "CREATE TABLE pet (name TEXT, age INT);\n\nQuestion: How many pets are over 3?",
            Query(sql="SELECT count(*) FROM pet WHERE age > 3"),
        )
    ],
    prompt=schema_and_question,
    checks=[SqlExplains("sql", ddl=schema)],
    max_output_tokens=4096,  # Room for a model that reasons first.
)
app = App(queries)
