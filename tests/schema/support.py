"""What the tests of schemas share."""

import enum

from tests.support import call
from toolrail import ToolExecutor, tool


def run(function, /, **arguments):
    made = tool(function)
    return ToolExecutor([made], deps={"user": 7}).execute(call(made.name, **arguments))


def parameters(function):
    return tool(function).spec.parameters


Priority = enum.Enum("Priority", "LOW URGENT")
