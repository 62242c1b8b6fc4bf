"""Which toolrail calls an exception has come out of.

An error may say that nothing happened. That is true of the call that raised it, but not of a tool that made that call
after doing something else, such as paying. The error's class cannot tell the two apart, so an exception is marked
each time it leaves a call. The mark is on the exception itself, since it may then cross a thread or a process.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator
from contextlib import aclosing, contextmanager
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

_MARK = "_toolrail_origins"


def origins_of(exception: BaseException) -> tuple[str | None, ...]:
    """List the tools that the exception has left as plain functions. None stands for any other toolrail call."""
    origins: tuple[str | None, ...] = vars(exception).get(_MARK, ())
    return origins


def add_origin(exception: BaseException, tool: str | None = None) -> None:
    if None not in origins_of(exception):  # A stored error may be reported many times, and once says it all.
        vars(exception)[_MARK] = (*origins_of(exception), tool)


@contextmanager
def marking_errors(tool: str | None = None) -> Iterator[None]:
    """Mark any exception that leaves the block."""
    try:
        yield
    except Exception as exception:
        add_origin(exception, tool)
        raise


def call_marking_errors(tool: str, func: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a tool's function, and mark what it raises, whether now or once its output is awaited or iterated."""
    with marking_errors(tool):
        output = func(*args, **kwargs)
    match output:
        case CoroutineType():
            return _awaited(output, tool)
        case GeneratorType():
            return _iterated(output, tool)
        case AsyncGeneratorType():
            return _async_iterated(output, tool)
    return output


async def _awaited(coroutine: Awaitable[Any], tool: str) -> Any:
    with marking_errors(tool):
        return await coroutine


def _iterated(generator: Generator[Any, Any, Any], tool: str) -> Generator[Any, Any, Any]:
    with marking_errors(tool):
        return (yield from generator)


async def _async_iterated(generator: AsyncGeneratorType[Any, Any], tool: str) -> AsyncIterator[Any]:
    with marking_errors(tool):
        async with aclosing(generator):
            async for item in generator:
                yield item
