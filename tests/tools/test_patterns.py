import pytest

from toolrail import Agent, Approval, Budget, DefinitionError, ToolCall, ToolExecutor, ToolRegistry, UsageError, tool
from toolrail.testing import ScriptedModel


@pytest.fixture
def tools():
    return ToolRegistry(dict.fromkeys(["files__read", "files__read_all", "files__write", "mail.send"], lambda: None))


@pytest.mark.parametrize("order", [list, reversed])
def test_each_option_comes_from_the_narrowest_pattern_that_sets_it(tools, order):
    policies = {
        "*": {"approve": True},
        "files__*": {"timeout": 5},
        "files__read*": {"approve": False, "timeout": 2},
        "files__read": {"timeout": 1},
    }
    tools.apply(dict(order(policies.items())))
    assert [tool.policy for tool in tools] == [
        {"approve": False, "timeout": 1},
        {"approve": False, "timeout": 2},
        {"approve": True, "timeout": 5},
        {"approve": True},
    ]


@pytest.mark.parametrize(
    ("policies", "message"),
    [
        ({"file__*": {"approve": True}}, "no tool that matches 'file__\\*'"),
        ({"mail?send": {"approve": True}}, "no tool named .* Did you mean mail.send"),
        ({"files__*": {"approve": False}, "*write": {"approve": True}}, "for files__write .* disagree about approve"),
        ({"mail.send": {"cache": 5}}, "for mail.send is wrong. cache needs"),
        (["mail.send"], "must be a mapping"),
        ({"*": True}, "must be a mapping"),
        ({"*": {"aprove": True}}, "Unknown option 'aprove'"),
    ],
)
def test_an_unclear_policy_is_refused_and_changes_nothing(tools, policies, message):
    with pytest.raises(UsageError, match=message):
        tools.apply(policies)
    assert not any(tool.policy for tool in tools)


@pytest.mark.parametrize("narrower", ["files__write", "files*write"])
def test_a_name_that_lies_within_both_settles_a_disagreement(tools, narrower):
    tools.apply({"files*": {"approve": False}, "*write": {"approve": True}, narrower: {"approve": True}})
    assert tools["files__write"].policy == {"approve": True}


def test_budgets_add_up_unless_they_are_switched_off(tmp_path):
    own, wide, narrow = Budget("cents", 10), Budget(len, 2), Budget("cents", 500)

    @tool(budget=own)
    def pay(cents: int):
        return "paid"

    tools = ToolRegistry([pay, pay.replace("pay_free")])
    tools.apply({"*": {"budget": wide}, "pay": {"budget": [narrow, wide]}, "pay_free": {"budget": []}})
    assert [each.options.budget for each in tools] == [(own, wide, narrow), ()]
    run = ToolExecutor(tools, journal=tmp_path / "journal.db").execute
    results = [run(ToolCall("1", "pay", {"cents": cents})) for cents in (11, 1, 2, 3)]
    assert [result.error is None for result in results] == [False, True, True, False]


def test_an_approval_keeps_the_terms_of_those_that_it_is_laid_over():
    def is_large(arguments):
        return arguments["cents"] > 50

    @tool(approve=Approval(when=is_large, people=2, expires=60))
    def pay(cents: int):
        return "paid"

    tools = ToolRegistry([pay, pay.replace("refund"), pay.replace("look"), pay.replace("look_closely")])
    wide = {"*": {"approve": Approval(not_caller=True, expires=90)}, "look*": {"approve": False}}
    tools.apply(wide | {"refund": {"approve": is_large}, "look_closely": {"approve": True}})
    terms = {"people": 2, "not_caller": True, "expires": 60}
    expected = [Approval(**terms), Approval(**terms), None, Approval()]
    assert [each.options.approve for each in tools] == expected


async def is_round(arguments, context):
    return arguments["cents"] % 10 == 0


@pytest.mark.parametrize(
    ("own", "wide", "asked"),
    [
        (True, {}, [1, 10, 51]),
        (Approval(people=2), {}, [1, 10, 51]),
        (is_round, {}, [10, 51]),
        (lambda arguments: arguments["cents"] < 5, {}, [1, 51]),
        (False, {"*": {"approve": is_round}}, [10, 51]),
        (False, {"*": {"approve": Approval(people=2)}}, [1, 10, 51]),
        (False, {"*": {"approve": True}}, [51]),
    ],
)
def test_a_threshold_lifts_no_approval_but_a_wider_default(own, wide, asked):
    @tool(approve=own)
    def pay(cents: int):
        return "paid"

    tools = ToolRegistry([pay])
    tools.apply(wide | {"pay": {"approve": lambda arguments: arguments["cents"] > 50}})
    results = {cents: ToolExecutor(tools).execute(ToolCall("1", "pay", {"cents": cents})) for cents in (1, 10, 51)}
    assert [cents for cents, result in results.items() if result.error] == asked


def test_policies_reach_inner_agents_at_any_depth_or_change_nothing(tools):
    def send(to: str): ...

    clerk = Agent(ScriptedModel([]), tools)
    manager = Agent(ScriptedModel([]), [clerk.as_tool("clerk", "Ask."), clerk.as_tool("same_clerk", "Ask.")])
    outer = ToolRegistry({"mail.send": send, "manager": manager.as_tool("manager", "Ask.")})
    with pytest.raises(UsageError, match="Did you mean files__write"):
        outer.apply({"files__writ": {"deny": True}}, inner_agents=True)
    with pytest.raises(DefinitionError, match="has no parameter"):
        outer.apply({"mail.send": {"allow": {"to": {"const": "ann"}}}}, inner_agents=True)
    assert outer["mail.send"].policy == {}
    outer.apply({"files__write": {"deny": True}, "mail.*": {"approve": True}}, inner_agents=True)
    assert [each.policy for each in (*tools, outer["mail.send"])] == [{}, {}, {"deny": True}, *[{"approve": True}] * 2]
