"""An invoice becomes a record, whether it comes as a PDF, a scan, a DOCX or an e-mail.

pip install 'redraft[ocr]'
redraft run examples/invoices.py examples/invoices/ --out invoices.csv
"""

import datetime
from decimal import Decimal

from pydantic import BaseModel, Field

from redraft import Agent, App, Grounded


class Invoice(BaseModel):
    supplier: str = Field(min_length=2, description="the business that issued it")
    number: str = Field(min_length=1, description="the invoice number")
    date: datetime.date = Field(description="the day it was issued")
    total: Decimal = Field(gt=0, description="the amount due")


invoices = Agent(
    "invoices",
    Invoice,
    instructions="Extract the invoice.",
    examples=[
        (
            "Harbour Hardware Ltd\n12 Quay Road\nInvoice no.\tHH-5531\nDate\t23 November 2025\n"
            "Hinges\t6.80\nGlue\t4.15\nTotal\t10.95",
            Invoice(
                supplier="Harbour Hardware Ltd",
                number="HH-5531",
                date=datetime.date(2025, 11, 23),
                total=Decimal("10.95"),
            ),
        )
    ],
    checks=[Grounded("supplier", "number", "date", "total")],
    max_output_tokens=4096,  # Room for a model that reasons first.
)
app = App(invoices)
