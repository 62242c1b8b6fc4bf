"""The short way for scalar signatures gives what the general one does."""

import json
from typing import Annotated, Optional

from hypothesis import given
from hypothesis import strategies as st

from toolrail import FuncInfo, ToolCall, ToolExecutor

KINDS = st.sampled_from([str, int, float, bool, str | None, None | int, Optional[float], bool | None])  # noqa: UP045
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "7", "true", "x", 10**400, []])


def function(first, second):
    def f(a, b=1):
        return repr((a, b))

    f.__annotations__ = {"a": first, "b": second}
    return f


@given(KINDS, KINDS, st.dictionaries(st.sampled_from("abc"), SCALARS))
def test_the_same_schema_and_the_same_verdicts(first, second, arguments):
    short, general = function(first, second), function(Annotated[first, 0], second)
    assert repr(FuncInfo.from_func(short)) == repr(FuncInfo.from_func(general))
    call = ToolCall("1", "f", json.dumps(arguments))
    ours, theirs = (ToolExecutor([f], timeout=None).execute(call) for f in (short, general))
    assert (ours.output, bool(ours.error), ours.repairs) == (theirs.output, bool(theirs.error), theirs.repairs)
