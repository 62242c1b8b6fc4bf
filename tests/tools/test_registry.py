"""A list of functions that is passed again is not read again, and nobody can tell."""

import gc
import weakref

from tests.support import chat_response
from toolrail import get_tool_defs, process_response


def names(tools):
    return [definition["function"]["name"] for definition in get_tool_defs(tools)]


def test_changes_to_the_list_and_to_its_functions_are_seen():
    def one():
        return 1

    def two():
        return 2

    tools = [one]
    get_tool_defs(tools)[0]["function"]["name"] = "changed by the caller"
    assert names(tools) == ["one"]
    tools.append(two)
    assert names(tools) == ["one", "two"]
    two.__name__, two.__doc__ = "second", "New."
    assert get_tool_defs(tools)[1]["function"]["description"] == "New."
    assert process_response(chat_response(("second", "")), tools)[0].output == 2


def test_nothing_that_a_tool_holds_is_kept_alive():
    class Session:
        def query(self): ...

    def request():
        session = Session()

        def closure():
            return session is None

        for tools in [closure], [session.query]:
            process_response(chat_response((names(tools)[0], "")), tools)
        return weakref.ref(session)

    session = request()
    gc.collect()
    assert session() is None


def test_options_and_dependencies_do_not_carry_over():
    def long():
        return "x" * 100

    response = chat_response(("long", ""))
    assert "truncated" in process_response(response, [long], max_content=10)[0].content
    assert process_response(response, [long])[0].content == "x" * 100
