import pytest

from toolrail import ToolRegistry, UsageError


@pytest.fixture
def tools():
    return ToolRegistry(dict.fromkeys(["files__read", "files__read_all", "files__write", "mail.send"], lambda: None))


@pytest.mark.parametrize("order", [list, reversed])
def test_each_option_comes_from_the_most_specific_pattern_that_sets_it(tools, order):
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
        ({"files*": {"approve": True}, "*write": {"approve": False}}, "fit files__write equally well.*approve"),
        ({"*": True}, "must be a mapping"),
        ({"*": {"aprove": True}}, "Unknown option 'aprove'"),
    ],
)
def test_an_unclear_policy_is_refused_and_changes_nothing(tools, policies, message):
    with pytest.raises(UsageError, match=message):
        tools.apply(policies)
    assert not any(tool.policy for tool in tools)


def test_a_tools_own_name_settles_a_tie(tools):
    tools.apply({"files*": {"approve": False}, "*write": {"approve": True}, "files__write": {"approve": True}})
    assert tools["files__write"].policy == {"approve": True}
