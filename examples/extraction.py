"""Extraction: text in, a validated model out.

python examples/extraction.py provider:MODEL
"""

import os
import sys
from datetime import date
from decimal import Decimal

from pydantic import BaseModel

from toolrail import Agent


class Invoice(BaseModel):
    number: str
    due: date
    total: Decimal


agent = Agent(sys.argv[1], output_type=Invoice, tool_choice="required", base_url=os.environ.get("TOOLRAIL_BASE_URL"))
print(repr(agent.run("Invoice A-17 comes to 19.90 euros, due on 2027-01-15.").output))
