"""Your own loop, with your own client: two functions are all that it takes.

OPENAI_API_KEY=... python examples/own_loop.py MODEL
"""

import sys
from datetime import date

from openai import OpenAI

from toolrail import get_tool_defs, process_response


def days_between(
    start: date,  # The earlier day
    end: date,  # The later day
) -> int:
    """Count the days from one date to another."""
    return (end - start).days


client, tools = OpenAI(), [days_between]
messages = [{"role": "user", "content": "How many days are there from 2026-03-01 to 2026-12-25?"}]
for _ in range(10):
    response = client.chat.completions.create(model=sys.argv[1], messages=messages, tools=get_tool_defs(tools))
    results = process_response(response, tools)
    messages += results.to_messages()
    if not results:
        break
print(messages[-1]["content"])
