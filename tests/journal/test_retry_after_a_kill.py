"""A queue delivers a message again once its worker has been killed, and the program knows nothing of the first run."""

import os
import signal
import time
from contextlib import contextmanager

import pytest
import sqlalchemy as sa

from tests.agent.test_plain_retries import CHAT, PAY, send
from tests.journal.desk import in_processes
from tests.support import call
from toolrail import Agent, File, Injected, Journal, PerCall, ToolExecutor, tool
from toolrail.agent.background import attendance
from toolrail.cli import runs
from toolrail.scripts import run_script
from toolrail.testing import ScriptedModel

PROMPT = ["Pay.", File(b"An invoice.", "text/plain")]


class Bank:
    """It counts payments in a file, so that they outlast a process."""

    def __init__(self, url, folder):
        self.url, self.ledger = url, folder / "ledger"
        self.ledger.touch()
        self.ahead = 0

    @property
    def payments(self):
        return len(self.ledger.read_text())

    def executor(self, after_paying=lambda: None):
        def pay():
            self.ledger.write_text("x" * (self.payments + 1))
            after_paying()

        tools = [tool(pay, effect="write"), tool("ship", approve=True)(lambda: "shipped")]
        return ToolExecutor(tools, journal=Journal(self.url, clock=lambda: time.time() + self.ahead))

    def be_killed(self, when):
        def die():
            os.kill(os.getpid(), signal.SIGKILL)

        def turns():
            if when != "before the write":
                yield PAY
            die()

        executor = self.executor(die) if when == "in the write" else self.executor()
        Agent(ScriptedModel(turns()), executor).run(PROMPT, caller="ann")

    def send(self, *turns, **options):
        return send(self.executor(), *turns, text=PROMPT, **options)

    def recover(self):
        return Agent(ScriptedModel([PAY, "Done."]), self.executor()).recover()


@pytest.fixture
def bank(journal_url, tmp_path, monkeypatch):
    monkeypatch.setattr(attendance, "GRACE_SECONDS", 3600)  # So that a slow machine changes nothing.
    return Bank(journal_url, tmp_path)


@pytest.mark.parametrize("when", ["before the write", "in the write", "after the write"])
@pytest.mark.parametrize("order", [["retry"], ["retry", "worker"], ["worker", "retry"]])
def test_a_message_that_is_delivered_again_after_a_kill_pays_once(bank, when, order, monkeypatch):
    assert in_processes(1, bank.be_killed, when) == [-signal.SIGKILL]
    for step in order:
        with monkeypatch.context() as patch:
            if step == "worker":
                patch.setattr(attendance, "GRACE_SECONDS", 0)
                assert len(bank.recover()) == (order[0] == "worker")  # A retry has taken its work over.
            else:
                assert bank.send(PAY, "Done.").status == "completed"
    assert bank.payments == 1
    bank.send(PAY, "Done.")
    assert bank.payments == 2


@pytest.mark.parametrize("other", [{"caller": "bob"}, {"tenant": "acme"}, {"history": CHAT}, {"system_prompt": "Hi."}])
def test_a_killed_run_holds_back_no_other_message(bank, other):
    assert in_processes(1, bank.be_killed, "after the write") == [-signal.SIGKILL]
    bank.send(PAY, "Done.", **other)
    assert bank.payments == 2


@pytest.mark.parametrize("when", ["in the write", "after the write"])
@pytest.mark.parametrize("order", ["resume", "cancel"])
def test_an_operator_who_sees_to_the_killed_run_has_not_answered_its_caller(bank, when, order):
    assert in_processes(1, bank.be_killed, when) == [-signal.SIGKILL]
    agent = Agent(ScriptedModel(["Done."]), bank.executor())
    getattr(agent, order)(*agent.runs())
    bank.send(PAY, "Done.")
    assert bank.payments == 1


def test_nor_has_one_who_approves_what_the_recovered_run_goes_on_to_ask(bank):
    assert in_processes(1, bank.be_killed, "after the write") == [-signal.SIGKILL]
    agent = Agent(ScriptedModel([[call("ship")], "Done."]), bank.executor())
    paused = agent.resume(*agent.runs())
    assert agent.resume(paused, approve=paused.pending).status == "completed"
    bank.send(PAY, "Done.")
    assert bank.payments == 1


def test_a_recovered_run_keeps_its_request_and_the_retry_warns_of_it(bank):
    assert in_processes(1, bank.be_killed, "after the write") == [-signal.SIGKILL]
    agent = Agent(ScriptedModel([[call("ship")]]), bank.executor())
    agent.resume(*agent.runs())
    bank.send(PAY, [call("ship")])
    assert (["repeat" in each.note for each in agent.executor.pending()], bank.payments) == ([False, True], 1)


def test_a_worker_that_has_taken_the_killed_run_up_stops_once_a_retry_comes(bank, monkeypatch):
    def overtaken():
        bank.send(PAY, "Done.")
        yield from [[call("ship")]] * 2

    assert in_processes(1, bank.be_killed, "before the write") == [-signal.SIGKILL]
    monkeypatch.setattr(attendance, "GRACE_SECONDS", 0)
    agent = Agent(ScriptedModel(overtaken()), bank.executor())
    assert ([run.status for run in agent.recover()], agent.executor.pending(), bank.payments) == (["failed"], [], 1)


def test_a_run_that_is_recovered_the_next_day_holds_back_no_write_of_that_day(bank):
    assert in_processes(1, bank.be_killed, "after the write") == [-signal.SIGKILL]
    bank.ahead = 86400
    assert len(bank.recover()) == 1
    bank.send(PAY, "Done.")
    assert bank.payments == 2


def test_a_killed_run_that_wrote_nothing_stands_for_one_retry_and_no_more(bank):
    assert in_processes(1, bank.be_killed, "before the write") == [-signal.SIGKILL]

    def overtaken():
        bank.send(PAY, "Done.")
        yield from [PAY, "Done."]

    Agent(ScriptedModel(overtaken()), bank.executor()).run(PROMPT, caller="ann")
    assert bank.payments == 2


def test_a_run_that_is_taken_over_in_mid_turn_starts_no_further_write(journal_url, monkeypatch, capsys):
    def look():
        monkeypatch.setattr(attendance, "GRACE_SECONDS", 0)  # Its process has been frozen for that long.
        send(executor, [call("pay", memo="Rent")], "Done.")

    monkeypatch.setattr(attendance._keeper, "add", lambda run: None)
    paid = []
    tools = [tool(look, effect="read"), tool("pay", effect="write")(lambda memo="": paid.append(memo))]
    executor = ToolExecutor(tools, journal=journal_url)
    first = send(executor, [call("look"), call("pay", memo="rent")])
    assert (first.status, paid) == ("failed", ["Rent"])
    runs.show(first.id, journal=journal_url)
    assert "a retry of its message took its work over" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("is_atomic", "effects"), [(True, ["pay a", "pay b", "undo b", "undo a"]), (False, ["pay a", "pay b", "undo b"])]
)
def test_a_retrys_atomic_script_undoes_what_a_cut_off_atomic_one_had_begun(
    journal_url, monkeypatch, is_atomic, effects
):
    def script(atomic):
        return [call("run_script", code="pay(memo='a')\nlook()\npay(memo='b')\n1 / 0", atomic=atomic)]

    @tool(effect="write", undo=lambda arguments, output: done.append(f"undo {arguments['memo']}"))
    def pay(memo: str):
        done.append(f"pay {memo}")

    def look():
        if not retries:
            retries.append(None)
            monkeypatch.setattr(attendance, "GRACE_SECONDS", 0)
            retries[0] = send(executor, script(True), "Done.")

    monkeypatch.setattr(attendance._keeper, "add", lambda run: None)
    done, retries = [], []
    executor = ToolExecutor([pay, tool(look, effect="read"), run_script], journal=journal_url)
    assert (send(executor, script(is_atomic)).status, done) == ("failed", effects)
    undone = retries[0].results[0].content.partition("made and undone")[2].partition("Calls that")[0]
    assert undone.count("pay(") == len(effects) - 2


def shop(url, database, die_at=None):
    engine = sa.create_engine(database, poolclass=sa.NullPool)

    @contextmanager
    def begin():
        with engine.begin() as connection:
            yield connection
        if die_at == "after the commit" and has_paid:
            os.kill(os.getpid(), signal.SIGKILL)

    def pay(db: Injected[sa.Connection]):
        db.execute(sa.text("INSERT INTO payments VALUES (1)"))
        has_paid.append(True)
        if die_at == "before the commit":
            os.kill(os.getpid(), signal.SIGKILL)
        return "paid"

    has_paid = []
    return ToolExecutor([tool(pay, effect="transaction")], deps={"db": PerCall(begin)}, journal=url)


def pay_and_die(*where):
    send(shop(*where), PAY)


@pytest.mark.parametrize("die_at", ["before the commit", "after the commit"])
def test_a_transaction_that_a_kill_cut_off_is_made_exactly_once_by_the_retry(journal_url, tmp_path, die_at):
    database = f"sqlite:///{tmp_path / 'shop.db'}"
    engine = sa.create_engine(database, poolclass=sa.NullPool)
    with engine.begin() as connection:
        connection.execute(sa.text("CREATE TABLE payments (cents)"))
    assert in_processes(1, pay_and_die, journal_url, database, die_at) == [-signal.SIGKILL]
    executor = shop(journal_url, database)
    agent = Agent(ScriptedModel([PAY, "Done.", "Done."]), executor)
    (killed,) = agent.runs()
    outputs = [run.results[0].output for run in (agent.run("Pay.", caller="ann"), agent.resume(killed))]
    with engine.connect() as connection:
        assert (outputs, connection.scalar(sa.text("SELECT count(*) FROM payments"))) == (["paid", "paid"], 1)
