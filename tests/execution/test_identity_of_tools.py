"""Which tool a call is of, where a name or a history leaves that open."""

from tests.support import call, raising
from toolrail import Agent, ToolExecutor, tool
from toolrail.testing import ScriptedModel


def clerk_with(send):
    return Agent(ScriptedModel([[call("send")], "Sent."]), [send]).as_tool("clerk", "Sends.")


def test_a_method_is_one_tool_wherever_it_is_listed(done):
    class Mailer:
        def send(self):
            done.append("mail")

    mailer, model = Mailer(), ScriptedModel([[call("send")], [call("clerk", request="Send.")], "ok"])
    outer, inner = (tool(mailer.send, effect="write") for _ in range(2))
    Agent(model, [outer, clerk_with(inner)]).run("go")
    assert done == ["mail"]


def test_a_tool_stays_the_same_when_a_deploy_gives_an_inner_agent_a_namesake(journal):
    mail, sms = tool("send", approve=True)(lambda: "mail"), tool("send")(lambda: "sms")
    ToolExecutor([mail], journal=journal).execute(call("send"), key="first")
    (pending,) = ToolExecutor([mail, clerk_with(sms)], journal=journal).execute(call("send"), key="second").pending
    assert "This is a repeat" in pending.note


def test_a_historys_write_in_doubt_holds_back_no_other_tool():
    tools = {"send": raising(ConnectionError()), "file": lambda: "filed"}
    history = Agent(ScriptedModel([[call("send")], "Sorry."]), tools).run("Send.").messages
    run = Agent(ScriptedModel([[call("file")], "Filed."]), tools).run("File it.", history=history)
    assert run.results[0].output == "filed"
