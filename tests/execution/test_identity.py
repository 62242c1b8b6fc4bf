"""When two calls are the same call, and what is kept of their secrets."""

import json
import sqlite3
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field, HttpUrl, RootModel, SecretStr, create_model, model_validator

from tests.support import call
from toolrail import Agent, Approval, Injected, ProviderError, ToolCall, ToolError, ToolExecutor, UsageError, tool
from toolrail.execution import stored_form
from toolrail.testing import ScriptedModel


class Card(BaseModel):
    number: str
    is_default: bool = False


@dataclass
class Line:
    amount: Decimal
    model_extra: str = ""  # This name does not make it a pydantic model.


class Charge(BaseModel):
    card: SecretStr
    amount: Decimal = Field(alias="sum")
    site: HttpUrl | None = None


class Patch(BaseModel):
    email: str | None = None
    phone: str | None = None


class Person(BaseModel):
    name: str
    surname: str = ""
    seen: UUID | None = None

    @model_validator(mode="after")
    def split(self):
        self.name, self.surname = self.name.split()
        self.seen = uuid4()
        return self


class Change(Patch):
    id: int
    is_urgent: bool = False


class WithFee(BaseModel):
    amount: Decimal
    fee: Decimal | None = None

    @model_validator(mode="after")
    def take_fee(self):
        self.amount, self.fee = divmod(self.amount, 1)
        return self


class Item(BaseModel, frozen=True):
    price: Decimal


class Basket(BaseModel, frozen=True):
    item: Item
    count: int = 1


@dataclass(frozen=True)
class Coupon:
    worth: Decimal
    id: UUID = field(default_factory=uuid4)


class Capture(BaseModel, frozen=True):
    order: int
    kind: Literal["capture"] = "capture"


class Void(BaseModel, frozen=True):
    order: int
    kind: Literal["void"] = "void"


class Shirt(BaseModel, frozen=True):
    size: Enum("Size", "small large")
    count: int = 1


def act(kind, order=1):
    return {"kind": kind, "order": order}


ByCurrency = Annotated[dict[str, int], AfterValidator(lambda sums: {code.upper(): sums[code] for code in sums})]
SortedSplit = Annotated[dict[int, int], AfterValidator(lambda split: dict(sorted(split.items())))]
A = "https://a.example/"


def times_run(annotation, first, second):
    done = []

    @tool(effect="write")
    def pay(value: annotation):
        done.append(value)

    results = ToolExecutor([pay]).execute_all([call("pay", value=first), call("pay", value=second)])
    assert [result.error for result in results] == [None, None]
    return len(done)


@pytest.mark.parametrize(
    ("annotation", "first", "same", "other"),
    [
        (Decimal, "5.0", "5.00", "5.01"),
        (float, 5, 5.0, 5.5),
        (dict[str, Any], {"a": 1, "b": 2.0}, {"b": 2, "a": 1}, {"a": True, "b": 2}),
        (set[int], [1, 2], [2, 1], [1, 3]),
        (list[int], [1, 2], ["1", 2], [2, 1]),
        (datetime, "2030-01-01T12:00:00Z", "2030-01-01T13:00:00+01:00", "2030-01-01T13:00:00Z"),
        (Card, {"number": "1"}, {"number": "1", "is_default": False}, {"number": "1", "is_default": True}),
        (list[Line], [{"amount": "1.50"}], [{"amount": "1.5"}], [{"amount": "15"}]),
        (SecretStr, "hunter2", "hunter2", "hunter3"),
        (Annotated[Decimal, Field(alias="value")], "5.00", 5, 6),
        (Charge, {"card": "1", "sum": "5.00"}, {"card": "1", "sum": 5, "site": None}, {"card": "2", "sum": 5}),
        (Charge, {"card": "1", "sum": 5, "site": A}, {"card": "1", "sum": "5", "site": A}, {"card": "1", "sum": 5}),
        (Patch, {"email": None}, {"email": None}, {"phone": None}),
        (Patch, {"email": None}, {"email": None}, {"email": None, "phone": None}),
        (list[Patch], [{"email": None}, {}], [{"email": None}, {}], [{}, {"email": None}]),
        (Change, {"id": 1, "email": None}, {"id": 1, "is_urgent": False}, {"id": 1, "phone": None}),
        (WithFee, {"amount": "5.00"}, {"amount": "5.0"}, {"amount": "5.01"}),
        (SortedSplit, {"2": 20, "1": 10}, {"1": 10, "2": 20}, {"1": 20, "2": 10}),
        (frozenset[Item], [{"price": "5.00"}, {"price": 1}], [{"price": 1}, {"price": 5}], [{"price": 5}]),
        (set[Basket], [{"item": {"price": "5.0"}}], [{"item": {"price": 5}, "count": 1}], [{"item": {"price": 6}}]),
        (set[Coupon], [{"worth": "5.0"}, {"worth": 1}], [{"worth": 1}, {"worth": 5}], [{"worth": 5}, {"worth": 2}]),
        (set[tuple[str, Decimal]], [["a", "1.0"], ["b", 2]], [["b", "2"], ["a", 1]], [["a", 2], ["b", 1]]),
        (Capture | Void, act("capture"), {"order": 1}, act("void")),
        (
            set[Capture | Void],
            [act("capture"), act("void", 2)],
            [act("void", 2), act("capture")],
            [act("capture", 2), act("void")],
        ),
        (set[Shirt], [{"size": "small"}], [{"size": "small", "count": 1}], [{"size": "large"}]),
        (set[PurePosixPath], ["a", "b"], ["b", "./a"], ["a"]),
        (HttpUrl, "http://a.example", "http://a.example/", "http://a.example/b"),
        (ByCurrency, {"usd": 1}, {"USD": 1}, {"eur": 1}),
        (Card | Patch, {"number": "1"}, {"number": "1"}, {}),
        (Person, {"name": "Ann Lee"}, {"name": "Ann Lee"}, {"name": "Ann Roe"}),
        (set[Decimal], ["1.0", 2], [2, 1], [1, 3]),
        (Any, [1.0], [1], ["1"]),
    ],
)
def test_equal_values_are_the_same_call_however_they_are_spelt(annotation, first, same, other):
    assert (times_run(annotation, first, same), times_run(annotation, first, other)) == (1, 2)


def test_a_parameter_is_known_by_its_value_under_an_alias_too(done):
    @tool(effect="write")
    def pay(amount_due: Annotated[Decimal, Field(alias="amountDue")]):
        done.append(amount_due)

    ToolExecutor([pay]).execute_all([call("pay", amountDue=each) for each in ("5.00", 5, 6)])
    assert done == [5, 6]


def test_an_approval_does_not_cover_a_patch_that_also_clears_a_field(done, journal):
    @tool(approve=True)
    def update(patch: Change):
        done.append(patch)

    executor = ToolExecutor([update], journal=journal)
    executor.approve(executor.execute(call("update", patch={"id": 1}), key="k").pending[0])
    (asked,) = executor.execute(call("update", patch={"id": 1, "phone": None}), key="k").pending
    assert ("Asked again" in asked.note, done) == (True, [])


@pytest.mark.parametrize(
    ("before", "after", "value"),
    [(float, Decimal, 19.99), (Decimal, float, 19.99), (int, Decimal, 20), (str, date, "2030-01-01")],
)
def test_a_deploy_that_changes_a_parameters_type_does_not_make_a_write_again(done, journal, before, after, value):
    model = ScriptedModel([[call("pay", value=value)], ProviderError("Down."), [call("pay", value=value)], "Done."])

    def agent(annotation):
        @tool(effect="write")
        def pay(value: annotation):
            done.append(value)

        return Agent(model, ToolExecutor([pay], journal=journal))

    with pytest.raises(ProviderError):
        agent(before).run("Pay.", run_id="run")
    assert (agent(after).resume("run").status, len(done)) == ("completed", 1)


@pytest.mark.parametrize(
    ("shape", "value"),
    [
        (lambda kind: kind, {"order": 1}),
        (lambda kind: Void | kind, act("capture")),
        (lambda kind: set[kind], [{"order": 1}]),
    ],
)
def test_a_deploy_that_renames_a_class_does_not_make_a_write_again(done, journal, shape, value):
    model = ScriptedModel([[call("pay", value=value)], ProviderError("Down."), [call("pay", value=value)], "Done."])

    def agent(name):
        @tool(effect="write")
        def pay(value: shape(create_model(name, __base__=Capture))):
            done.append(value)

        return Agent(model, ToolExecutor([pay], journal=journal))

    with pytest.raises(ProviderError):
        agent("Charge").run("Pay.", run_id="run")
    assert (agent("Payment").resume("run").status, len(done)) == ("completed", 1)


class Page(BaseModel):
    size: int = 10
    order: list[str] = Field(default_factory=list)


def as_parameter(annotation, default):
    def pay(value: annotation = default): ...

    return pay, lambda fields: fields


def as_field(annotation, default):
    def pay(value: annotation = Field(default)): ...  # noqa: B008

    return pay, lambda fields: fields


def in_model(annotation, default, **more):
    def pay(order: create_model("Order", value=(annotation, default), **more)): ...

    return pay, lambda fields: {"order": fields}


def beside_a_factory(annotation, default):
    return in_model(annotation, default, id=(UUID, Field(default_factory=uuid4)))


@pytest.mark.parametrize("place", [as_parameter, as_field, in_model, beside_a_factory])
@pytest.mark.parametrize(
    ("annotation", "default", "same", "other"),
    [
        (date, date(2030, 1, 1), "2030-01-01", "2030-01-02"),
        (datetime, datetime(2030, 1, 1, tzinfo=UTC), "2030-01-01T01:00:00+01:00", "2030-01-01T01:00:00Z"),
        (Decimal, Decimal("1.0"), "1.00", "1.01"),
        (Decimal, 0, "0.0", "0.1"),
        (Decimal, "0.30", "0.30", "0.31"),
        (Patch, Patch(), {}, {"email": None}),
        (float, 1, 1.0, 1.5),
        (int | bool, 1, 1, True),
        (list[int | bool], (1,), [1], [True]),
        (frozenset[int], frozenset({1, 2}), [2, 1], [1]),
        (Page, Page(), {"size": 10, "order": []}, {"order": ["id"]}),
    ],
)
def test_a_default_that_is_spelt_out_is_the_same_as_one_left_out(place, annotation, default, same, other):
    pay, arguments = place(annotation, default)
    calls = [call("pay", **arguments(fields)) for fields in ({}, {"value": same}, {"value": other})]
    executor = ToolExecutor([tool(effect="write")(pay)])
    contents = [executor.execute_all([calls[0], second])[1].content for second in calls[1:]]
    assert ["is a repeat" in content for content in contents] == [True, False]


@dataclass
class Entry:
    amount: Decimal
    id: UUID = field(default_factory=uuid4)


class Posting(BaseModel):
    amount: Decimal = Field(alias="sum")
    id: UUID = Field(default_factory=uuid4)


@pytest.mark.parametrize(
    ("annotation", "holding"),
    [
        (Entry, lambda amount: {"amount": amount}),
        (list[Posting], lambda amount: [{"sum": amount}]),
        (RootModel[dict[int, Entry]], lambda amount: {"7": {"amount": amount}}),
        (Entry, lambda amount: {"amount": "1", "id": str(UUID(int=int(Decimal(amount))))}),
    ],
)
def test_what_a_factory_makes_is_no_part_of_a_call(annotation, holding):
    assert [times_run(annotation, holding("5.0"), holding(amount)) for amount in ("5.00", "6")] == [1, 2]


DAY, NEXT_DAY = "2030-01-01", "2030-01-02"


@pytest.mark.parametrize(
    ("first", "second", "times"),
    [
        ({}, {}, 1),
        ({}, {"on": DAY}, 1),
        ({"on": DAY}, {}, 1),
        ({}, {"id": 1}, 1),
        ({}, {"id": 1, "on": DAY}, 1),
        ({"id": 7}, {"id": "7", "on": DAY}, 1),
        ({}, {"on": NEXT_DAY}, 2),
        ({"on": NEXT_DAY}, {}, 2),
        ({}, {"id": 7}, 2),
        ({"id": 7}, {"id": 8}, 2),
    ],
)
@pytest.mark.parametrize("is_nested", [False, True])
def test_naming_what_a_factory_has_made_is_the_same_call(done, maybe_journal, is_nested, first, second, times):
    Day = Annotated[date, Field(default_factory=lambda: date.fromisoformat(DAY))]
    Id = Annotated[int, Field(default_factory=lambda: len(done) + 1)]

    def pay(on: Day, id: Id):
        done.append(id)

    def pay_all(transfers: list[create_model("Transfer", on=Day, id=Id)]):
        done.append(transfers)

    turns = [[call("pay_all", transfers=[each]) if is_nested else call("pay", **each)] for each in (first, second)]
    executor = ToolExecutor(map(tool(effect="write"), [pay, pay_all]), journal=maybe_journal)
    run = Agent(ScriptedModel([*turns, "Done."]), executor).run("Pay.")
    assert ([result.error for result in run.results], len(done)) == ([None, None], times)


def test_a_field_that_only_shares_its_name_with_a_factorys_is_looked_up_by_its_value(journal):
    @tool(effect="write")
    def refund(id: int, entry: Entry): ...

    ToolExecutor([refund], journal=journal).execute_all([call("refund", id=id, entry={"amount": 5}) for id in (1, 2)])
    assert len({record.subject.identity.action for record in journal.calls()}) == 2


def test_a_deploy_that_adds_a_dependency_does_not_make_a_write_again(done, journal):
    def before(cents: int):
        done.append(cents)

    def after(cents: int, user: Injected[str]):
        done.append(cents)

    model = ScriptedModel([[call("pay", cents=5)], ProviderError("Down."), [call("pay", cents=5)], "Done."])
    for function in before, after:
        agent = Agent(model, ToolExecutor([tool(function, name="pay", effect="write")], journal=journal))
        with suppress(ProviderError):
            agent.run("Pay.", conversation="c", deps={"user": "ann"})
    assert done == [5]


def test_an_id_that_was_made_before_a_pause_is_the_one_that_is_known_afterwards(done, journal):
    @tool(approve=True)
    def post(entry: Entry):
        done.append(entry)

    executor = ToolExecutor([post], journal=journal)
    first = call("post", entry={"amount": 5})
    executor.approve(executor.execute(first, key="first").pending[0])
    executor.execute(first, key="first")
    ids = [done[0].id, uuid4()]
    asked = [executor.execute(call("post", entry={"amount": 5, "id": str(each)}), key=str(each)) for each in ids]
    assert ["This is a repeat" in each.pending[0].note for each in asked] == [True, False]


class OldTransfer(BaseModel):
    cents: int


class NewTransfer(BaseModel):
    cents: int
    currency: str = "euro"
    fee: Decimal = Decimal("0.5")
    due: datetime | None = None


@pytest.mark.parametrize("more", [{}, {"currency": "euro"}, {"fee": "0.50"}, {"due": None}])
def test_a_field_that_a_deploy_has_added_changes_no_call_that_leaves_it_at_its_default(done, journal, more):
    def send(model, **fields):
        @tool(effect="write")
        def pay(transfer: create_model("Transfer", __base__=model)):
            done.append(transfer.cents)
            return "receipt"

        arguments = json.dumps({"transfer": fields})
        return ToolExecutor([pay], journal=journal).execute(ToolCall("1", "pay", arguments), key="k")

    send(OldTransfer, cents=5)
    assert (send(NewTransfer, cents="5", **more).output, done) == ("receipt", [5])
    assert send(NewTransfer, cents=5, currency="yen").error


@pytest.mark.parametrize("code", [[], "xxx"], ids=["invalid", "crashes its validator"])
def test_a_call_that_has_no_identity_does_not_stop_its_parallel_batch(done, code):
    @tool(effect="write")
    def pay(currency: Annotated[str, AfterValidator(lambda code: {"eur": "EUR"}[code])]):
        done.append(currency)

    results = ToolExecutor([pay], parallel=True).execute_all([call("pay", currency=each) for each in (code, "eur")])
    assert ([bool(result.error) for result in results], done) == ([True, False], ["EUR"])


def sender(done, label):
    @tool(effect="write")
    def send(text: str):
        done.append(label)

    return send


@pytest.mark.parametrize("is_same_function", [True, False])
def test_a_tool_is_more_than_its_name(done, is_same_function):
    mail = sender(done, "mail")
    inner = Agent(ScriptedModel([[call("send", text="Hi")], "ok"]), [mail if is_same_function else sender(done, "sms")])
    turns = [[call("send", text="Hi")], [call("clerk", request="Send.")], "ok"]
    Agent(ScriptedModel(turns), [mail, inner.as_tool("clerk", "Sends.")]).run("go")
    assert done == (["mail"] if is_same_function else ["mail", "sms"])


@pytest.fixture
def payout(done):
    @tool(approve=True)
    def payout(user: Injected[str], api_token: Injected[str] = ""):
        done.append(user)

    return payout


@pytest.mark.parametrize("first", [{"user": "ann"}, {}])
def test_a_run_does_not_resume_for_somebody_else_but_does_with_a_new_credential(payout, done, maybe_journal, first):
    executor = ToolExecutor([payout], journal=maybe_journal, deps={"user": "ann"})
    agent = Agent(ScriptedModel([[call("payout")], "ok"]), executor)
    run = agent.run("go", deps=first | {"api_token": "old"})
    with pytest.raises(UsageError, match="another value of the dependency 'user'"):
        agent.resume(run.id, approve=run.pending, deps={"user": "bob", "api_token": "new"})
    agent.resume(run.id, approve=run.pending, deps=first | {"api_token": "new"})
    assert done == ["ann"]


def test_the_tenant_is_injected_and_cannot_be_contradicted():
    def orders(tenant: Injected[str]):
        return tenant

    executor = ToolExecutor([orders], deps={"tenant": "head office"})
    assert executor.execute(call("orders"), tenant="acme").output == "acme"
    with pytest.raises(UsageError, match="differ"):
        executor.execute(call("orders"), tenant="acme", deps={"tenant": "globex"})


def stored_text(path):

    return "".join(sqlite3.connect(path).iterdump())


def test_a_secret_is_kept_only_while_its_call_or_its_undo_needs_it(done, tmp_path):
    @tool(approve=True, undo=lambda arguments, _: done.append(arguments["password"].get_secret_value()))
    def set_password(password: SecretStr):
        done.append(password.get_secret_value())

    path = tmp_path / "journal.db"
    model = ScriptedModel([[call("set_password", password="hunter2")], "Done."])
    agent = Agent(model, ToolExecutor([set_password], journal=path))
    run = agent.run("go")
    agent.undo(agent.resume(run.id, approve=run.pending))
    assert (done, "hunter2" in stored_text(path)) == (["hunter2"] * 2, False)


@pytest.mark.parametrize("name", ["call_tool", "set_pasword"])
@pytest.mark.parametrize(
    "arguments",
    [
        {"name": "set_password", "password": "hunter2"},
        {"tool": "set_password", "arguments": {"password": "hunter2"}},
        {"tool": "set_password", "arguments": '{"password": "hunter2'},
        {"calls": [{"password": "hunter2"}]},
        {"calls": '[{"password": "hunter2"}]'},
    ],
)
def test_a_secret_is_masked_in_a_call_that_reaches_no_tool(tmp_path, name, arguments):
    def set_password(password: SecretStr): ...

    model = ScriptedModel([[ToolCall("1", name, arguments)], "Done."])
    executor = ToolExecutor([set_password], journal=tmp_path / "journal.db")
    *events, _ = Agent(model, executor, search_above=0).stream("Go.")
    assert "hunter2" not in repr(events) + stored_text(tmp_path / "journal.db")


@pytest.mark.parametrize("first", [call("helper", request="Reset it."), call("set_password", password="hunter2")])
def test_an_inner_tools_secret_is_forgotten_at_its_agents_limit_or_if_the_outer_model_calls_it(tmp_path, first):
    def set_password(password: SecretStr): ...

    inner = Agent(ScriptedModel([[call("set_password", password="hunter2")]]), [set_password], max_iterations=1)
    executor = ToolExecutor([inner.as_tool("helper", "Helps.")], journal=tmp_path / "journal.db")
    assert Agent(ScriptedModel([[first], "Done."]), executor).run("Go.").results[0].error
    assert "hunter2" not in stored_text(tmp_path / "journal.db")


@pytest.mark.parametrize("size", [1, 2])
def test_a_call_with_no_key_forgets_its_secret_though_it_could_have_been_tried_again(tmp_path, size):
    @tool(effect="write", max_retries=0)
    def set_password(user: int, password: SecretStr):
        raise ToolError("Busy.", recoverable=True)

    batch = [call("set_password", user=user, password="hunter2") for user in range(size)]
    results = ToolExecutor([set_password], journal=tmp_path / "journal.db").execute_all(batch)
    assert [result.error.recoverable for result in results] == [True] * size
    assert "hunter2" not in stored_text(tmp_path / "journal.db")


def test_every_call_under_a_key_forgets_its_secret_once_the_write_is_undone(tmp_path):
    errors = [ConnectionError()]

    @tool(effect="idempotent", max_retries=0, undo=lambda arguments, output: None)
    def set_password(password: SecretStr):
        if errors:
            raise errors.pop()

    turns = [[call("set_password", password="hunter2")] for _ in range(2)]
    agent = Agent(ScriptedModel([*turns, "Done."]), ToolExecutor([set_password], journal=tmp_path / "journal.db"))
    assert agent.undo(agent.run("Go.")).is_complete
    assert "hunter2" not in stored_text(tmp_path / "journal.db")


def test_a_run_at_its_limit_forgets_its_secrets_once_its_conversation_has_moved_on(tmp_path):
    def set_password(password: SecretStr): ...

    model = ScriptedModel([[call("set_password", password="hunter2")], "Done."])
    agent = Agent(model, ToolExecutor([set_password], journal=tmp_path / "journal.db"), max_iterations=1)
    for prompt in "Go.", "Thanks.":
        agent.run(prompt, conversation="c")
    assert "hunter2" not in stored_text(tmp_path / "journal.db")


def test_a_key_still_knows_its_call_once_the_secret_is_forgotten(done, tmp_path):
    def set_password(password: SecretStr):
        done.append(1)
        return "set"

    executor = ToolExecutor([set_password], journal=tmp_path / "journal.db")
    results = [executor.execute(call("set_password", password=word), key="k") for word in ("hunter2", "hunter2", "x")]
    assert ([result.output for result in results], done) == (["set", "set", None], [1])
    assert "hunter2" not in stored_text(tmp_path / "journal.db")


def test_a_mask_is_never_taken_for_the_secret(done):
    def set_password(password: SecretStr, note: str = ""):
        done.append(note)

    mask, executor = str(SecretStr("x")), ToolExecutor([set_password])
    assert "were not shown" in executor.execute(call("set_password", password=mask)).content
    executor.execute(call("set_password", password="hunter2", note=mask))
    assert done == [mask]


def test_identities_are_stored_so_they_are_the_same_in_every_release(tmp_path):
    @tool(approve=True)
    def pay(cents: Decimal, pin: SecretStr, account: Injected[str]): ...

    executor = ToolExecutor([pay], journal=tmp_path / "journal.db")
    executor.execute(call("pay", cents="5.50", pin="1234"), key="k", tenant="acme", deps={"account": "north"})
    identity = executor.journal.call("acme/@k").subject.identity
    assert tuple(identity) == (
        "a6a2c1492fa701b614401e550fcec4bd",
        "bb4c9c0cb02ff3c47184b6ae052ac11a",
        {"account": "dc365e79d41cfae1c3c0d969319ae621"},
        [],
        {},
    )


def test_and_so_are_those_of_models_and_of_the_fields_that_factories_fill(journal):
    @tool(effect="write")
    def post(entry: Entry): ...

    ToolExecutor([post], journal=journal).execute(call("post", entry={"amount": 5, "id": str(UUID(int=1))}), key="k")
    (record,) = journal.calls()
    assert record.subject.identity.key == "2e1098fd236b246dc23ae006674b3ec3"


@pytest.mark.parametrize(("again", "is_repeat"), [(99, True), (20, True), (21, False)])
@pytest.mark.parametrize("is_of_format_2", [False, True])
def test_an_edited_call_is_known_in_both_versions(done, tmp_path, monkeypatch, again, is_repeat, is_of_format_2):
    def as_format_2_had_it(call):
        return subject_of(call)._replace(identity=None, edited_identity=None)

    @tool(approve=Approval(when=lambda arguments: arguments["cents"] > 50, editable=["cents"]))
    def pay(cents: int):
        done.append(cents)
        raise ConnectionError

    turns = [[call("pay", cents=99)], [call("pay", cents=again)], "ok"]
    path, subject_of = tmp_path / "journal.db", stored_form.subject_of
    agent = Agent(ScriptedModel(turns), ToolExecutor([pay], journal=path))
    run = agent.run("go")
    agent.executor.approve(run.pending[0], arguments={"cents": 20})
    if is_of_format_2:
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.execute("UPDATE toolrail_calls SET action = name")  # The migration does the same.
        monkeypatch.setattr(stored_form, "subject_of", as_format_2_had_it)
    run = agent.resume(run.id)
    assert ("Not run again" in run.results[1].content, len(done)) == (is_repeat, 2 - is_repeat)
