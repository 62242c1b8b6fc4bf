"""The entries in which toolrail has the loop."""

from itertools import takewhile
from typing import ClassVar
from unittest.mock import patch

from tests.promises.entries.base import OUTAGE, Entry, Job, given, request_of
from tests.promises.needs import Need, NoSense
from tests.support import assert_valid_history, is_prompt
from toolrail import Agent, ProviderError, Reply, ToolCall, ToolExecutor
from toolrail.scripts import run_script

TRANSCRIPT = {Need.NO_TRANSCRIPT: NoSense("A run keeps what the model wrote until it ends, to send it again.")}


def latest(messages):
    """Return the latest prompt, how many turns have followed it, and the text of the last turn's results."""
    since = list(takewhile(lambda message: not is_prompt(message), reversed(messages)))
    results = list(takewhile(lambda message: message["role"] == "tool", since))
    played = sum(message["role"] == "assistant" for message in since)
    return messages[-len(since) - 1]["content"], played, "\n".join(each["content"] for each in reversed(results))


class Model:
    """Plays the turns of the job whose number is the prompt."""

    def __init__(self, desk):
        self._desk = desk

    async def respond(self, request):
        assert_valid_history(request.messages)
        prompt, played, results = latest(request.messages)
        job = self._desk.jobs[int(prompt)]
        if played:
            job.told[played - 1] = results
        if played == len(job.turns):
            return Reply("Done.")
        if job.turns[played] is OUTAGE:
            raise ProviderError("The provider is down.", kind="request")
        return Reply(calls=job.calls(played))


class AgentJob(Job):
    is_alone = False

    @property
    def prompt(self):
        return str(self.entry.desk.jobs.index(self))

    @property
    def conversation(self):
        if self.is_alone:
            return None
        return self.after.conversation if self.after else self.name

    def start(self):
        self.advance(self.entry.agent().run, self.prompt, **self.run_options())

    def resume(self, request):
        self.advance(self.entry.agent().resume, self.run.id, **given({"deps": self.who.get("deps")}))

    def run_options(self):
        if self.entry.executor.journal:
            return given({**self.who, "conversation": self.conversation})
        return given({**self.who, "history": self.after and self.after.run.messages})

    def advance(self, method, *arguments, **options):
        try:
            self.run = method(*arguments, **options)
        except ProviderError as error:
            assert OUTAGE in self.turns
            self.run = error.run
        assert self.run.status in ("completed", "paused") or (self.run.status == "failed" and OUTAGE in self.turns)
        assert_valid_history(self.run.messages)
        self.waiting = [request_of(pending) for pending in self.run.pending]


class Loop(Entry):
    title = "`Agent`"
    Job = AgentJob
    lacks: ClassVar = TRANSCRIPT

    def agent(self):
        return Agent(Model(self.desk), self.executor)


class Script(Loop):
    """Each turn is one script."""

    title = "A script"
    lacks: ClassVar = TRANSCRIPT | {
        Need.SECOND_REQUEST: NoSense(
            "A corrected script gets the first result, so nobody is asked about its plan twice."
        )
    }

    class Job(AgentJob):
        def calls(self, turn):
            calls = super().calls(turn)
            code = "[" + ", ".join(f"{call.name}(**{call.arguments!r})" for call in calls) + "]"
            return [ToolCall(calls[0].id, "run_script", {"code": code})]

        def run_options(self):
            options = super().run_options()
            if "allowed_tools" in options:
                options["allowed_tools"] = [*options["allowed_tools"], "run_script"]
            return options

    def make_executor(self, journal):
        return ToolExecutor([*self.tools, run_script], journal=journal, **self.options)


class InnerAgent(Loop):
    """Each turn is one request to an inner agent, which has the tools and the middleware, but no journal of its own."""

    title = "An inner agent"
    lacks: ClassVar = TRANSCRIPT | {Need.OWN_TOOLS: NoSense("`allowed_tools` allows an inner agent as a whole.")}

    class Job(AgentJob):
        def calls(self, turn):
            return [ToolCall(f"{self.name}-{turn}", "clerk", {"request": f"{self.prompt} {turn}"})]

    async def respond(self, request):
        """Be the inner agent's model: make one turn's calls, and answer with their results."""
        prompt, played, results = latest(request.messages)
        job, turn = map(int, prompt.split())
        return Reply(results) if played else Reply(calls=Job.calls(self.desk.jobs[job], turn))

    def make_executor(self, journal):
        clerk = Agent(self, ToolExecutor(self.tools, **self.options)).as_tool("clerk", "Does the work.")
        return ToolExecutor([clerk], journal=journal)


class Worker(Loop):
    """One agent stores the run, and new ones, which share only the database, find it with `recover`."""

    title = "A worker"
    needs_journal = NoSense("A worker finds its runs in a journal.")

    class Job(AgentJob):
        def start(self):
            self.run = Agent(Model(self.entry.desk), self.entry.executor).create(self.prompt, **self.run_options())
            self.resume(None)

        def resume(self, request):
            agent, deps = self.entry.agent(), self.who.get("deps")
            with patch("toolrail.agent.background.attendance.GRACE_SECONDS", 0):
                worked_on = {run.id: run for run in agent.recover(deps=deps)}
            if self.run.id in worked_on:
                self.advance(worked_on.get, self.run.id)
            else:  # It has nothing new, has failed, or was refused. Only `resume` raises a refusal.
                super().resume(request)

    def agent(self):
        return Agent(Model(self.desk), self.make_executor(self.desk.connect()))
