"""The support desk answers a question, and pays a refund once it is approved.

It runs on the model in TOOLRAIL_MODEL (at TOOLRAIL_BASE_URL, if set); with none, on a recording of a real model.
With --record, it writes that recording.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from support_desk import database, executor

from toolrail import Agent, Run
from toolrail.testing import RecordingModel, ReplayModel

RECORDING = Path(__file__).with_name("support_desk.recording.json")
PROMPTS = ["What item is in order 1042, and what is its status?", "Refund 500 cents on order 1041."]


def make_agent() -> Agent:
    model, base_url = os.environ.get("TOOLRAIL_MODEL"), os.environ.get("TOOLRAIL_BASE_URL")
    if not model:
        replay = ReplayModel(RECORDING)
        print(f"TOOLRAIL_MODEL is not set, so this replays a recording of {replay.model_name}. The tools run for real.")
        return Agent(replay, executor)
    if "--record" in sys.argv:
        return Agent(RecordingModel(model, RECORDING, base_url=base_url), executor)
    return Agent(model, executor, base_url=base_url)


def converse(agent: Agent, prompt: str) -> Run[str]:
    print(f"\nYou: {prompt}")
    run = agent.run(prompt)
    while run.status == "paused":
        for call in run.pending:
            print(f"  Paused: {call.name} {call.arguments} needs approval. The demo gives it.")
        run = agent.resume(run, approve=[call.key for call in run.pending])
    for result in run.results:
        print(f"  {result.name} {result.arguments} -> {result.content}")
    print(f"Desk: {run.output}")
    return run


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        database.path = f"{folder}/desk.db"
        agent = make_agent()
        for prompt in PROMPTS:
            converse(agent, prompt)
    print("\nTo open the support desk's console, run this and follow the link that it prints:")
    print("  .venv/bin/toolrail serve examples/support_desk.py")
