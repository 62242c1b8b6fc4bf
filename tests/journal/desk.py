"""A run with parallel reads, an approval and two writes, in processes that can be told where to die.

Effects are counted in a database of their own.
"""

import itertools
import multiprocessing
import os
import signal
import sqlite3
from contextlib import closing

from toolrail import Agent, Happened, NotHappened, Reply, ToolCall, ToolContext, ToolExecutor, tool
from toolrail.agent.background import attendance
from toolrail.journal.database import Database

PROCESSES = multiprocessing.get_context("forkserver")
PRELOADED = [
    __name__,
    "toolrail.journal.store",
    "sqlalchemy.dialects.sqlite",
    "sqlalchemy.dialects.postgresql",
    "psycopg",
]
PROCESSES.set_forkserver_preload(PRELOADED)

NAMES = ["look", "look", "pay", "mail"]


class Model:
    async def respond(self, request):
        if request.messages[-1]["role"] == "tool":
            return Reply("done")
        return Reply(calls=[ToolCall(f"call_{n}", name, "{}") for n, name in enumerate(NAMES)])


class Desk:
    def __init__(self, journal, bank, *, reconciles=False, effect="write"):
        self.journal, self.bank, self.reconciles, self.effect = journal, str(bank), reconciles, effect
        self.sql("CREATE TABLE IF NOT EXISTS effects (name, key)")

    def sql(self, *statement):
        with closing(sqlite3.connect(self.bank, timeout=30)) as connection, connection:
            connection.execute("PRAGMA synchronous=OFF")
            return connection.execute(*statement).fetchall()

    def effects(self, run_id):
        return [name for (name,) in self.sql("SELECT name FROM effects WHERE key LIKE ?", [f"{run_id}:%"])]

    def agent(self, point=lambda: None):
        def act(name, context):
            point()
            self.sql("INSERT INTO effects VALUES (?, ?)", [name, context.key])
            point()
            return f"{name} receipt"

        def pay(context: ToolContext):
            return act("pay", context)

        def mail(context: ToolContext):
            return act("mail", context)

        options = {"effect": self.effect, "reconcile": self.check if self.reconciles else None}
        look = tool("look", effect="read")(lambda: "seen")
        tools = [look, tool(pay, approve=True, **options), tool(mail, **options)]
        return Agent(Model(), ToolExecutor(tools, journal=self.journal))

    def check(self, pending):
        found = self.sql("SELECT 1 FROM effects WHERE key = ?", [pending.key])
        return Happened(f"{pending.name} receipt") if found else NotHappened()

    def live(self, run_id, die_at):
        """The whole run, with SIGKILL at the nth point: before and after each journal write, and inside each tool."""
        points = itertools.count()

        def point():
            if next(points) == die_at:
                os.kill(os.getpid(), signal.SIGKILL)

        def transact(database, work, **options):
            def until_its_commit(connection):
                value = work(connection)
                point()
                return value

            value = commit(database, until_its_commit, **options)
            point()
            return value

        agent, commit = self.agent(point), Database.transact
        Database.transact = transact
        take_no_leases()
        run = agent.run("go", run_id=run_id)
        assert agent.resume(run_id, approve=[call.key for call in run.pending]).output == "done"

    def resume_with(self, others, run_id, answers):
        agent = self.agent()
        others.wait()
        assert agent.resume(run_id, **answers).output == "done"


def take_no_leases():
    """Keep a process from writing a lease when its run happens to be slow. That would add to the points."""
    attendance.TICK_SECONDS = 3600


def in_processes(count, function, *arguments):
    """Their exit codes."""
    processes = [PROCESSES.Process(target=function, args=arguments) for _ in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]
