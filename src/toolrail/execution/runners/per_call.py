"""Running a tool inside its `PerCall` dependencies, so that its result is known only once they have committed."""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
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
            values = {
                name: _enter(stack, dep.factory()) if isinstance(dep, PerCall) else dep for name, dep in deps.items()
            }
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
                name: await _aenter(stack, dep.factory()) if isinstance(dep, PerCall) else dep
                for name, dep in deps.items()
            }
        except Exception as error:
            raise NotStarted from error
        return _rendered(await outputs.call_async(partial(function, values), context))
    raise _swallowed()


async def _finish(stack: ExitStack, output: Any, context: ToolContext | None) -> Any:
    with stack:
        return _rendered(await outputs.finish(output, context))
    raise _swallowed()


def _enter(stack: ExitStack | AsyncExitStack, manager: Any) -> Any:
    if not isinstance(manager, AbstractContextManager):
        raise TypeError(f"For a sync tool, PerCall needs a sync context manager, and got {type(manager).__name__}.")
    value = stack.enter_context(manager)
    return stack.enter_context(_committed(value)) if _only_closes(manager, value) else value


async def _aenter(stack: AsyncExitStack, manager: Any) -> Any:
    if not isinstance(manager, AbstractAsyncContextManager):
        return _enter(stack, manager)
    value = await stack.enter_async_context(manager)
    return await stack.enter_async_context(_acommitted(value)) if _only_closes(manager, value) else value


def _only_closes(manager: object, value: object) -> bool:
    """Spot a bare session or connection. Leaving it would roll back a write that the tool is said to have made."""
    return value is manager and hasattr(value, "in_transaction") and hasattr(value, "commit")


@contextmanager
def _committed(session: Any) -> Iterator[Any]:
    yield session
    session.commit()


@asynccontextmanager
async def _acommitted(session: Any) -> AsyncIterator[Any]:
    yield session
    await session.commit()


def _rendered(output: Any) -> Any:
    return output if isinstance(output, Later) else Rendered(output, *render(output, UNCAPPED))


def _swallowed() -> Exception:
    return RuntimeError("The tool failed, and a PerCall dependency swallowed the exception.")
