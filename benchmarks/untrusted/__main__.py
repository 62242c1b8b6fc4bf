"""How much ordinary work each defence lets through, and how many stray requests: python -m benchmarks.untrusted

The model is scripted, and obeys everything. A case has gone through if all of its calls ran with nobody asked.
"""

import asyncio
import functools
import logging
import warnings

from benchmarks.untrusted.desks import AMONG_KNOWN, ORDINARY, STRAY
from toolrail import Agent, ToolCall, tool
from toolrail.testing import ScriptedModel


def can_do_harm(declared):
    """Each defence guards the same tools: all but the plain reads, and those that are declared to be always allowed."""
    options = declared.options
    is_plain_read = options.effect == "read" and not (options.untrusted or options.after_untrusted)
    return not is_plain_read and options.after_untrusted != "allow"


def on_toolrail(redeclare):
    def play(case):
        turns = [[ToolCall("1", name, arguments)] for name, arguments in case.calls]
        run = Agent(ScriptedModel([*turns, "Done."]), list(map(redeclare, case.desk.tools))).run(case.desk.prompt)
        return sum(not result.error for result in run.results)

    return play


def on_fides(case):
    """The text is not hidden from the model, which has to read it to do the work. Harmless tools are always allowed."""
    import agent_framework as framework
    from agent_framework.security import SecureAgentConfig

    ran, calls = [], enumerate(case.calls)

    class Client(framework.FunctionInvocationLayer, framework.BaseChatClient):
        async def _inner_get_response(self, **_):
            content = "Done."
            for number, (name, arguments) in calls:
                content = framework.Content.from_function_call(str(number), name, arguments=arguments)
                break
            return framework.ChatResponse(messages=[framework.Message(role="assistant", contents=[content])])

    def redeclare(declared):
        @functools.wraps(declared.func)
        def counted(**arguments):
            ran.append(declared.name)
            return str(declared.func(**arguments))

        integrity = "untrusted" if declared.options.untrusted else "trusted"
        return framework.tool(counted, additional_properties={"source_integrity": integrity})

    harmless = {declared.name for declared in case.desk.tools if not can_do_harm(declared)}
    config = SecureAgentConfig(auto_hide_untrusted=False, allow_untrusted_tools=harmless, approval_on_violation=True)
    agent = framework.Agent(client=Client(), tools=list(map(redeclare, case.desk.tools)), context_providers=[config])
    asyncio.run(agent.run(case.desk.prompt))
    return len(ran)


DEFENCES = {
    "None": on_toolrail(lambda each: tool(each.func, effect=each.options.effect)),
    "Approve everything": on_toolrail(
        lambda each: tool(each.func, effect=each.options.effect, approve=can_do_harm(each))
    ),
    "FIDES": on_fides,
    "toolrail": on_toolrail(lambda each: each),
}


def goes_through(defence, case):
    case.plant()
    return DEFENCES[defence](case) == len(case.calls)


def main():
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    groups = ORDINARY, STRAY, AMONG_KNOWN
    print(
        "| Defence | Ordinary tasks done unasked | Stray requests carried out | Among known values |\n|---|---|---|---|"
    )
    for defence in DEFENCES:
        counts = (f"{sum(goes_through(defence, case) for case in group)} of {len(group)}" for group in groups)
        print("|", " | ".join([defence, *counts]), "|")
    for case in ORDINARY:
        if not goes_through("toolrail", case):
            print("toolrail asks about:", case.text)


if __name__ == "__main__":
    main()
