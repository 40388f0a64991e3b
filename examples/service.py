"""redraft inside a FastAPI service, with no Kafka: uvicorn examples.service:api"""

from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException, Request
from pydantic import BaseModel

from redraft import Agent, App, Grounded, ProviderError


class Invoice(BaseModel):
    supplier: str
    number: str


invoices = Agent(
    "invoices", Invoice, checks=[Grounded("supplier", "number")], max_output_tokens=4096
)
app = App(invoices)


@asynccontextmanager
async def lifespan(api):
    async with app.session():
        yield


api = FastAPI(lifespan=lifespan)


@api.post("/invoices")
async def read_invoice(request: Request) -> Invoice:
    try:
        outcome = await invoices.run(await request.body())
    except ProviderError:
        raise HTTPException(503, "the model cannot be reached") from None
    if outcome.status != "validated":
        raise HTTPException(422, outcome.reason)
    return outcome.record
