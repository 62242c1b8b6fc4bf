"""Conversations that the journal keeps, and attachments."""

import sqlite3

import pytest

from tests.journal.conftest import journal_url  # noqa: F401
from tests.support import assert_valid_history, call
from toolrail import (
    Agent,
    ConversationBusyError,
    File,
    Image,
    Journal,
    NotFoundError,
    ProviderError,
    Reply,
    ToolError,
    ToolExecutor,
    UsageError,
    tool,
)
from toolrail.testing import ScriptedModel


class Echo:
    """Answers with all that the user has said."""

    async def respond(self, request):
        return Reply(" ".join(str(message["content"]) for message in request.messages if message["role"] == "user"))


@pytest.fixture
def journal(journal_url):  # noqa: F811
    journal = Journal(journal_url)
    yield journal
    journal.close()


def agent_on(journal, turns=None, tools=(), **options):
    return Agent(Echo() if turns is None else ScriptedModel(turns), ToolExecutor(tools, journal=journal), **options)


def test_a_conversation_goes_on_in_any_agent_and_belongs_to_its_caller(journal):
    owners = [{}, {"caller": "ann"}, {"caller": "bob"}, {"caller": "ann", "tenant": "acme"}]
    for number, owner in enumerate(owners):
        agent_on(journal).run(f"one{number}", conversation="c", **owner)
    for number, owner in enumerate(owners):
        agent_on(journal).run("two", conversation="c", **owner)
        run = agent_on(journal).run("three", conversation="c", **owner)
        assert (run.output, run.conversation, len(run.messages)) == (f"one{number} two three", "c", 6)
    assert agent_on(journal).get(run.id) == run
    agent_on(journal).run("other", conversation="d", caller="ann")
    lines = journal.conversations.recent("ann")
    assert [(line.id, line.title, line.number) for line in lines] == [("d", "other", 0), ("c", "one1", 2)]


@pytest.mark.parametrize("other", [{}, {"caller": "bob", "tenant": "acme"}, {"caller": "ann"}])
def test_only_its_own_caller_follows_a_run(tmp_path, other):
    agent = agent_on(tmp_path / "j.db")
    run = agent.run("secret", caller="ann", tenant="acme")
    with pytest.raises(NotFoundError):
        agent.run("two", previous_run_id=run.id, **other)


def test_following_a_run_never_forks_a_named_conversation(tmp_path):
    agent = agent_on(tmp_path / "j.db")
    first = agent.run("a", conversation="c")
    agent.run("b", previous_run_id=first.id)
    with pytest.raises(ConversationBusyError, match="moved on"):
        agent.run("x", previous_run_id=first.id)
    assert agent.run("c", conversation="c").output == "a b c"


def test_a_message_too_large_for_the_window_does_not_cost_those_before_it(tmp_path):
    class Narrow(Echo):
        async def respond(self, request):
            if len(str(request.messages)) > 20_000:
                raise ProviderError("Too long.", kind="context_length")
            return await super().respond(request)

    agent = Agent(Narrow(), ToolExecutor([], journal=tmp_path / "j.db"))
    for prompt in "I am Ann.", "The account is 77.":
        agent.run(prompt, conversation="c")
    with pytest.raises(ProviderError):
        agent.run("x" * 99_000, conversation="c")
    assert "The account is 77." in agent.run("Sorry.", conversation="c").output


def test_each_message_is_stored_once(tmp_path):
    agent, run = agent_on(tmp_path / "j.db", ["y"] * 40), None
    for number in range(20):
        agent.run(f"named-{number}.", conversation="c")
        run = agent.run(f"chained-{number}.", previous_run_id=run and run.id)
    stored = "".join(body for (body,) in sqlite3.connect(tmp_path / "j.db").execute("select body from toolrail_steps"))
    assert (stored.count("named-0."), stored.count("chained-0."), len(run.messages)) == (1, 1, 40)


@pytest.mark.parametrize("begun", [False, True])
def test_of_two_messages_sent_at_once_one_is_taken(journal, monkeypatch, begun):
    def overtaken(*arguments, **origin):
        monkeypatch.undo()
        agent.run("quick", conversation="c")
        return journal.create_run(*arguments, **origin)

    agent = agent_on(journal)
    if begun:
        agent.run("first", conversation="c")
    monkeypatch.setattr(journal, "create_run", overtaken)
    with pytest.raises(ConversationBusyError, match="again"):
        agent.run("slow", conversation="c")
    assert agent.run("slow", conversation="c").output.endswith("quick slow")
    assert len(journal.runs()) == 2 + begun


def test_a_paused_run_holds_its_conversation_until_it_is_decided(journal):
    @tool(approve=True)
    def pay() -> str:
        return "Paid."

    agent = agent_on(journal, [[call("pay")], "Done.", "Welcome."], [pay])
    paused = agent.run("Pay.", conversation="c")
    with pytest.raises(ConversationBusyError, match="paused") as caught:
        agent.run("Thanks.", conversation="c")
    agent.resume(caught.value.run_id, approve=paused.pending)
    run = agent.run("Thanks.", conversation="c")
    assert [message["content"] for message in run.messages] == ["Pay.", None, "Paid.", "Done.", "Thanks.", "Welcome."]


def test_a_run_that_its_conversation_has_left_behind_never_goes_on(journal):
    agent = agent_on(journal, [ProviderError("Down."), Reply("Hal", stop="cut_off"), "Three."])
    with pytest.raises(ProviderError) as caught:
        agent.run("One.", conversation="c")
    cut = agent.run("Two.", conversation="c")
    assert_valid_history(agent.run("Three.", conversation="c").messages)
    assert agent.resume(caught.value.run.id).status == "cancelled"
    with pytest.raises(UsageError, match="moved on"):
        agent.resume(cut.id)
    assert agent.get(cut.id).status == journal.run(cut.id).status == "cut_off"


def test_a_write_of_unknown_outcome_is_not_repeated_later_in_the_conversation(journal):
    @tool(effect="write")
    def pay(cents: int):
        paid.append(cents)
        raise ToolError("The line dropped.", outcome_unknown=True)

    paid = []
    agent = agent_on(
        journal, [[call("pay", cents=5)], "Unsure.", "Hi.", [call("pay", cents=5)], "Still unsure."], [pay]
    )
    for prompt in "Pay.", "Hello.", "Pay again.":
        agent.run(prompt, conversation="c")
    assert paid == [5]


def test_the_added_system_prompt_is_inherited_and_the_agents_own_is_the_current_one(journal):
    agent_on(journal, system_prompt="Old.").run("One.", conversation="c", system_prompt="In French.")
    model = ScriptedModel(["Deux.", "Three."])
    agent = Agent(model, ToolExecutor([], journal=journal), system_prompt="New.")
    agent.run("Two.", conversation="c")
    agent.run("Three.", conversation="c", system_prompt="")
    assert [request.system_prompt for request in model.requests] == ["New.\n\nIn French.", "New."]


def test_a_conversation_is_pruned_whole_once_its_last_message_is_old(journal):
    agent = agent_on(journal)
    for moment, name in (0, "old"), (0, "live"), (1, "old"), (1, "live"), (100, "live"):
        journal.now = lambda moment=moment: moment
        agent.run(str(moment), conversation=name)
    assert journal.prune(50) == (2, 0)
    assert [agent.run("new", conversation=name).output for name in ("live", "old")] == ["0 1 100 new", "new"]


def test_a_run_that_pruning_spares_keeps_the_runs_before_and_after_it(journal):
    @tool
    def mail():
        raise ConnectionError

    agent_on(journal).run("Hello.", conversation="c")
    agent_on(journal, [[call("mail")], "Unsure."], [mail]).run("Mail.", conversation="c")
    for name in "c", "c", "other":
        agent_on(journal).run("More.", conversation=name)
    assert journal.prune(0) == (1, 0)
    assert agent_on(journal).run("Last.", conversation="c").output == "Hello. Mail. More. More. Last."


@pytest.mark.parametrize(
    ("options", "error", "advice"),
    [
        ({"conversation": "c", "history": [{"role": "user", "content": "x"}]}, UsageError, "has begun"),
        ({"conversation": "c", "previous_run_id": "r"}, UsageError, "not both"),
        ({"conversation": ""}, UsageError, "conversation"),
        ({"conversation": 7}, UsageError, "conversation"),
        ({"previous_run_id": "r"}, NotFoundError, "no run 'r'"),
    ],
)
def test_mistakes_are_named(tmp_path, options, error, advice):
    agent = agent_on(tmp_path / "j.db")
    agent.run("One.", conversation="c", history=[{"role": "user", "content": "Zero."}])
    with pytest.raises(error, match=advice):
        agent.run("Two.", **options)
    assert agent.run("Two.", conversation="c").output == "Zero. One. Two."


def test_a_conversation_needs_a_journal():
    with pytest.raises(UsageError, match="journal="):
        Agent(Echo()).run("One.", conversation="c")


def test_a_path_is_not_taken_for_an_images_bytes():
    with pytest.raises(UsageError, match=r"Image\.from_path"):
        Image("a.png")


def test_attachments_stay_in_the_conversation(journal):
    agent = agent_on(journal, ["Seen.", "Yes."])
    first = agent.run(["Look.", Image(b"\xff\xd8\xff"), File(b"a,b", "text/csv", "t.csv")], conversation="c")
    text, image, table = agent.run("Sure?", conversation="c").to_messages("anthropic")[0]["content"]
    assert (text["text"], image["source"]["media_type"], table["text"]) == (
        "Look.",
        "image/jpeg",
        "[t.csv (text/csv):]\na,b",
    )
    assert journal.run(first.id).title == "Look."


@pytest.mark.parametrize(
    "prompt", [[], Image(b"x"), [{"role": "user", "content": "x"}], ["x", b"x"], ["x", File(b"x", "a.csv", "text/csv")]]
)
def test_what_is_no_prompt_is_refused(prompt):
    with pytest.raises(UsageError):
        Agent(Echo()).run(prompt)
