"""Running a tool inside its `PerCall` dependencies, so that its result is known only once they have committed."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, ExitStack
from functools import partial
from typing import Any, NamedTuple

from toolrail.calls import Later
from toolrail.context import PerCall, ToolContext
from toolrail.execution.call import UNCAPPED
from toolrail.execution.failures import NotStarted
from toolrail.execution.runners import outputs
from toolrail.media import File
from toolrail.rendering import render

Function = Callable[[Mapping[str, Any]], Any]


class Rendered(NamedTuple):
    """An output that was rendered while its transaction was open. A row may be unreadable afterwards."""

    output: Any
    content: str
    media: Sequence[File]


def call_sync(function: Function, deps: Mapping[str, Any], context: ToolContext | None) -> Any:
    with ExitStack() as stack:
        try:
            values = {name: _enter(stack, dep) if isinstance(dep, PerCall) else dep for name, dep in deps.items()}
        except Exception as error:
            raise NotStarted from error
        output = outputs.call_sync(partial(function, values), context)
        if outputs.is_unfinished(output):  # A sync wrapper round an async function.
            return _finish(stack.pop_all(), output, context)
        return _rendered(output)
    raise _swallowed()


async def call_async(function: Function, deps: Mapping[str, Any], context: ToolContext | None) -> Any:
    async with AsyncExitStack() as stack:
        try:
            values = {
                name: await _aenter(stack, dep) if isinstance(dep, PerCall) else dep for name, dep in deps.items()
            }
        except Exception as error:
            raise NotStarted from error
        return _rendered(await outputs.call_async(partial(function, values), context))
    raise _swallowed()


async def _finish(stack: ExitStack, output: Any, context: ToolContext | None) -> Any:
    with stack:
        return _rendered(await outputs.finish(output, context))
    raise _swallowed()


def _enter(stack: ExitStack, dep: PerCall) -> Any:
    manager = dep.factory()
    if not isinstance(manager, AbstractContextManager):
        raise TypeError(f"For a sync tool, PerCall needs a sync context manager, and got {type(manager).__name__}.")
    return stack.enter_context(manager)


async def _aenter(stack: AsyncExitStack, dep: PerCall) -> Any:
    manager = dep.factory()
    if isinstance(manager, AbstractAsyncContextManager):
        return await stack.enter_async_context(manager)
    return stack.enter_context(manager)


def _rendered(output: Any) -> Any:
    return output if isinstance(output, Later) else Rendered(output, *render(output, UNCAPPED))


def _swallowed() -> Exception:
    return RuntimeError("The tool failed, and a PerCall dependency swallowed the exception.")
