"""`toolrail chat`."""

import sys
from collections.abc import Iterable
from typing import Any

from toolrail.agent import WHY, Event, Run, RunEnded
from toolrail.cli.target import PolicyOption, load_target, require_agent, with_budget_journal
from toolrail.cli.terminal import ask_approval, describe_plan, describe_result, describe_wait, note, one_line, printable
from toolrail.errors import ProviderError
from toolrail.events import CallFinished, CallStarted, Progress, TextDelta
from toolrail.messages import ModelDelayed, ProviderToolUsed, ReasoningDelta, TextRetracted
from toolrail.rendering import as_json
from toolrail.transcript import Message


def chat(
    target: str,
    prompt: str | None = None,
    /,
    *,
    model: str | None = None,
    base_url: str | None = None,
    system_prompt: str | None = None,
    policy: PolicyOption = None,
) -> int:
    """Talk to a model that has the tools, and see each call as it runs.

    Unless the target has its own approver, approval is asked for on standard input, and only `y` or `yes` gives it. The
    question shows the arguments whole, with invisible characters escaped.

    Args:
        target: file.py or a module, with an optional :name.
        prompt: One question. Without it, the conversation continues until the input ends.
        model: provider:name. By default the target's own, else TOOLRAIL_MODEL.
        base_url: The address of a compatible server.
        system_prompt: Added to the target's own.
    """
    agent = require_agent(load_target(target, policy=policy), model, base_url)
    executor = with_budget_journal(agent.executor, policy)
    agent = agent.replace(executor=executor.replace(approver=executor.approver or ask_approval))
    if prompt is not None:
        return 0 if show(agent.stream(prompt, system_prompt=system_prompt)).status == "completed" else 1
    history: list[Message] = []
    status = 0
    for prompt in iter(_read_prompt, None):
        try:
            if prompt:
                history = show(agent.stream(prompt, history=history, system_prompt=system_prompt)).messages
        except ProviderError as error:  # The calls that did run stay in the conversation.
            note(f"toolrail: {printable(str(error))}")
            history, status = error.run.messages, 1
    return status


def show(events: Iterable[Event[Any]]) -> Run[Any]:
    """Print a run as it goes, and give the run that its last event holds."""
    in_text = False
    for event in events:
        if isinstance(event, ReasoningDelta):
            continue
        if in_text and not isinstance(event, TextDelta):
            print()
        in_text = isinstance(event, TextDelta)
        match event:
            case TextDelta(text):
                print(printable(text), end="", flush=True)
            case TextRetracted():
                note("The provider failed part way. The answer continues from where its next try differs.")
            case ModelDelayed(_, message):
                note(message)
            case ProviderToolUsed(name, given):
                print(f"-> {one_line(f'{name} {as_json(given)}')} (run by the provider)", flush=True)
            case CallStarted(call):
                arguments = call.arguments if isinstance(call.arguments, str) else as_json(call.arguments)
                print(f"-> {one_line(f'{call.name} {arguments}')}", flush=True)
            case Progress(_, message, done, total):
                count = "" if done is None else f" {done:g}" + ("" if total is None else f"/{total:g}")
                print(f"   {one_line(message)}{count}", flush=True)
            case CallFinished(result):
                print(f"<- {describe_result(result)}", flush=True)
            case RunEnded(run):
                _show_end(run)
    return run


def _show_end(run: Run[Any]) -> None:
    if run.status != "completed":
        note(f"Run {one_line(run.id)} is {run.status}: {WHY[run.status]}.")
    elif run.output != run.text:
        print(printable(as_json(run.output)))
    for pending in run.pending:
        note(describe_wait(pending))
    if run.plan:
        note("\n".join(describe_plan(run.plan)))


def _read_prompt() -> str | None:
    try:
        return input("> " if sys.stdin.isatty() else "").strip()
    except EOFError:
        return None
