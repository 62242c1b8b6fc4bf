"""Runs a tool inside its `PerCall` dependencies, so that its result is known only once they have committed.

A result must never say that a write was made which is then rolled back. Leaving a context manager is not enough for
that: the usual `get_db` only closes its session, and closing rolls back. So a session or a connection is committed
here, unless its manager has opened a transaction block, which will end it.
"""

import inspect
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
from types import MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

from toolrail.calls import Later
from toolrail.context import PerCall, ToolContext
from toolrail.execution.call import UNCAPPED
from toolrail.execution.failures import NotStarted
from toolrail.execution.runners import outputs
from toolrail.media import File
from toolrail.rendering import render

Function = Callable[[Mapping[str, Any]], Any]

_BLOCK_FLAGS = ("_trans_context_manager", "_num_transactions", "in_atomic_block")
"""The attributes in which SQLAlchemy, psycopg and Django note an open transaction block."""


class Rendered(NamedTuple):
    """An output that was rendered while its transaction was open. A row may be unreadable afterwards."""

    output: Any
    content: str
    media: Sequence[File]


def call_sync(function: Function, deps: Mapping[str, Any], context: ToolContext | None) -> Any:
    with ExitStack() as stack:
        try:
            values = {name: _open(stack, dep) for name, dep in deps.items()}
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
            values = {name: await _aopen(stack, dep) for name, dep in deps.items()}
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
    return stack.enter_context(manager)


def _open(stack: ExitStack, dep: Any) -> Any:
    if not isinstance(dep, PerCall):
        return dep
    value = _enter(stack, dep.factory())
    stack.enter_context(_committing(value))
    return value


async def _aopen(stack: AsyncExitStack, dep: Any) -> Any:
    if not isinstance(dep, PerCall):
        return dep
    manager = dep.factory()
    if isinstance(manager, AbstractAsyncContextManager):
        value = await stack.enter_async_context(manager)
    else:
        value = _enter(stack, manager)
    await stack.enter_async_context(_acommitting(value))
    return value


def _uncommitted(value: Any) -> list[Any]:
    """Find the sessions and connections that nothing is known to commit."""
    sessions = [session for session in sessions_in(value) if not _is_in_block(session)]
    # A unit of work may have committed and closed its own. Any other that is closed has lost a write, and must raise.
    is_unit_of_work = hasattr(value, "commit") and not _is_session(value)
    return [session for session in sessions if not (is_unit_of_work and _is_closed(session))]


def sessions_in(value: Any) -> list[Any]:
    """Find a dependency's sessions and connections: itself, those that it holds, and its repositories' ORM sessions.

    A bare connection that far down is most likely a pool's, or one that the whole application shares.
    """
    if _is_session(value):
        return [value]
    members = value.values() if isinstance(value, dict) else value if isinstance(value, tuple | list) else ()
    held = [*members, *_attributes_of(value), getattr(value, "connection", None)]  # A cursor's is a property.
    deeper = [inner for each in held if not _is_session(each) for inner in _attributes_of(each)]
    held += [each for each in deeper if hasattr(type(each), "flush")]
    return list({id(each): each for each in held if _is_session(each)}.values())


def _attributes_of(value: Any) -> list[Any]:
    """List what an object has in its slots and its dict. Its properties are not read: one might open a connection."""
    if isinstance(value, type | ModuleType):
        return []
    members = (member for kind in type(value).__mro__ for member in vars(kind).values())
    slots = [member.__name__ for member in members if isinstance(member, MemberDescriptorType)]
    named = [getattr(value, name, None) for name in slots]
    return [*named, *getattr(value, "__dict__", {}).values()]


def sync_side(session: Any) -> Any:
    """Give the sync session or connection inside one of SQLAlchemy's async ones. Any other is given back."""
    return getattr(session, "sync_session", None) or getattr(session, "sync_connection", None) or session


def _is_session(value: Any) -> bool:
    kind = type(value)
    return hasattr(kind, "commit") and (hasattr(kind, "execute") or hasattr(kind, "cursor"))


def _is_in_block(session: Any) -> bool:
    """Tell whether `with session.begin()` or its like is open. Its owner decides how it ends."""
    return any(getattr(sync_side(session), flag, None) for flag in _BLOCK_FLAGS)


def _is_closed(session: Any) -> bool:
    """Tell whether the tool has closed it. sqlite3 has no attribute for that, and raises if it is asked anything."""
    try:
        getattr(session, "total_changes", None)
    except Exception:
        return True
    return getattr(session, "closed", False) is True


@contextmanager
def _committing(value: Any) -> Iterator[None]:
    yield
    for session in _uncommitted(value):  # Only now, since it may have been opened on its first use.
        session.commit()


@asynccontextmanager
async def _acommitting(value: Any) -> AsyncIterator[None]:
    yield
    for session in _uncommitted(value):
        committed = session.commit()
        if inspect.isawaitable(committed):
            await committed


def _rendered(output: Any) -> Any:
    return output if isinstance(output, Later) else Rendered(output, *render(output, UNCAPPED))


def _swallowed() -> Exception:
    return RuntimeError("The tool failed, and a PerCall dependency swallowed the exception.")
