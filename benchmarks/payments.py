"""An agent that pays orders, and the bank in which its payments are counted: a database apart from the journal."""

import json
import os
import time

import psycopg

from toolrail import Agent, Reply, ToolCall, ToolContext, ToolExecutor, tool

LATENCY = 0.5
"""Seconds that a payment takes on each side of the moment at which the money moves."""

TABLES = """
CREATE TABLE attempts (id serial PRIMARY KEY, order_id int, run_id text, pid int, stage text DEFAULT 'sent');
CREATE TABLE payments (order_id int, key text UNIQUE);
CREATE TABLE holds (order_id int PRIMARY KEY, stage text);
"""


class PromptedModel:
    """Follows the script in its prompt. It keeps no state, so any process can take the next turn."""

    async def respond(self, request):
        script = json.loads(request.messages[0]["content"])
        turn = sum(message["role"] == "assistant" for message in request.messages)
        if turn < len(script):
            return Reply(calls=[ToolCall("", name, arguments) for name, arguments in script[turn]])
        return Reply(request.messages[-1]["content"])


def script(*turns):
    """A prompt for `PromptedModel`. A turn is a list of (tool, arguments). The answer repeats the last result."""
    return json.dumps(turns)


def transfer(order_id, context, key=None):
    """The bank honours a key if it is given one. An attempt goes from `sent` to `paid` to `answered`."""
    with psycopg.connect(os.environ["BANK_URL"], autocommit=True) as bank:
        begin = "INSERT INTO attempts (order_id, run_id, pid) VALUES (%s, %s, %s) RETURNING id"
        (attempt,) = bank.execute(begin, [order_id, context.run_id, os.getpid()]).fetchone()
        _linger(bank, order_id, "sent")
        bank.execute(
            "WITH moved AS (INSERT INTO payments VALUES (%s, %s) ON CONFLICT DO NOTHING) "
            "UPDATE attempts SET stage = 'paid' WHERE id = %s",
            [order_id, key, attempt],
        )
        _linger(bank, order_id, "paid")
        bank.execute("UPDATE attempts SET stage = 'answered' WHERE id = %s", [attempt])
    return "paid"


def _linger(bank, order_id, stage):
    time.sleep(LATENCY)
    while bank.execute("SELECT FROM holds WHERE order_id = %s AND stage = %s", [order_id, stage]).rowcount:
        time.sleep(0.05)


@tool(effect="read")
def get_order(order_id: int) -> dict:
    """Look up an order."""
    return {"id": order_id, "cents": 1250, "payee": "Acme Tools"}


@tool(approve=True)
def write(order_id: int, context: ToolContext) -> str:
    """Pay an order, with no protection at the bank."""
    return transfer(order_id, context)


@tool(approve=True, effect="idempotent")
def idempotent(order_id: int, context: ToolContext) -> str:
    """Pay an order, under a key that the bank honours."""
    return transfer(order_id, context, context.key)


@tool(approve=True, effect="idempotent")
def careless(order_id: int, context: ToolContext) -> str:
    """Pay an order. It is declared idempotent and is not, so a crash should make it pay twice."""
    return transfer(order_id, context)


agent = Agent(PromptedModel(), ToolExecutor([get_order, write, idempotent, careless], timeout=8))
