"""The support desk answers a question, pays a refund once it is approved, and then many after one review.

It runs on the model in TOOLRAIL_MODEL (at TOOLRAIL_BASE_URL, if set); with none, on a recording of a real model.
With --record, it writes that recording. The script for the many is a prepared one, unless a model is set.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import indent

from support_desk import database, executor, list_orders, refund

from toolrail import Agent, Budget, Run, ToolCall, ToolExecutor
from toolrail.scripts import run_script
from toolrail.testing import RecordingModel, ReplayModel, ScriptedModel

RECORDING = Path(__file__).with_name("support_desk.recording.json")
PROMPTS = ["What item is in order 1042, and what is its status?", "Refund 500 cents on order 1041."]
BULK_PROMPT = "Every order that is still packing is late. Refund a tenth of each, with one script."
SCRIPT = """\
refunded = 0
for order in list_orders(status="packing"):
    try:
        refund(order_id=order["id"], cents=order["paid_cents"] // 10)
        refunded += 1
    except Exception as error:
        print(error)
refunded"""


def make_agent() -> Agent:
    model, base_url = os.environ.get("TOOLRAIL_MODEL"), os.environ.get("TOOLRAIL_BASE_URL")
    if not model:
        replay = ReplayModel(RECORDING)
        print(f"TOOLRAIL_MODEL is not set, so this replays a recording of {replay.model_name}. The tools run for real.")
        return Agent(replay, executor)
    if "--record" in sys.argv:
        return Agent(RecordingModel(model, RECORDING, base_url=base_url), executor)
    return Agent(model, executor, base_url=base_url)


def make_scripting_agent() -> Agent:
    with database.transaction() as connection:
        late = [(number, 2000 + number * 37 % 9000) for number in range(2001, 2200)]
        connection.executemany("INSERT INTO orders VALUES (?, 'Gift box', 'packing', ?)", late)
    tools = [list_orders, refund.replace(budget=Budget("cents", 500_000)), run_script]
    scripting = ToolExecutor(tools, deps={"db": database})
    if model := os.environ.get("TOOLRAIL_MODEL"):
        return Agent(model, scripting, base_url=os.environ.get("TOOLRAIL_BASE_URL"))
    print("\nThe next script and answer are prepared: no model wrote them. The sandbox and the tools run for real.")
    turns = [[ToolCall("call", "run_script", {"code": SCRIPT})], "The late orders are refunded."]
    return Agent(ScriptedModel(turns), scripting)


def converse(agent: Agent, prompt: str) -> Run[str]:
    print(f"\nYou: {prompt}")
    run = agent.run(prompt)
    while run.status == "paused":
        if run.plan:
            print(indent(run.plan.code, "  | "))
            print(f"  Paused with a plan, which the demo approves in one go:\n{indent(str(run.plan), '    ')}")
        else:
            for call in run.pending:
                print(f"  Paused: {call.name} {call.arguments} needs approval. The demo gives it.")
        run = agent.resume(run, approve=[call.key for call in run.pending])
    for result in run.results:
        print(f"  {result.name} {'' if result.name == run_script.name else f'{result.arguments} '}-> {result.content}")
    print(f"Desk: {run.output}")
    return run


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        database.path = f"{folder}/desk.db"
        agent = make_agent()
        for prompt in PROMPTS:
            converse(agent, prompt)
        converse(make_scripting_agent(), BULK_PROMPT)
    print("\nTo open the support desk's console, run this and follow the link that it prints:")
    print("  .venv/bin/toolrail serve examples/support_desk.py")
