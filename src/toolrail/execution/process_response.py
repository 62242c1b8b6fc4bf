"""`process_response`: run the calls of a response that the user's own model call gave."""

from collections.abc import Collection, Iterable
from copy import copy
from functools import partial
from typing import Any, TypedDict, Unpack

from toolrail import formats
from toolrail.calls import ToolResult
from toolrail.execution.dependencies import DepsSource
from toolrail.execution.executor import ToolExecutor
from toolrail.execution.model_turns import find_copies, normalize_reply, refused_results
from toolrail.formats.attachments import with_text_files_read
from toolrail.rendering import clip
from toolrail.runtime.backends import LOOP, THREAD, Backend, run_sync
from toolrail.spec import JsonObject
from toolrail.tools.options import Exceptions
from toolrail.tools.registry import Tools, shared_registry
from toolrail.transcript import AssistantMessage, ToolMessage
from toolrail.utils.checks import exception_classes, require


class ToolResults(list[ToolResult]):
    """The results of one response, in the order of its calls."""

    def __init__(self, results: Iterable[ToolResult], turn: AssistantMessage, format: str, max_content: int) -> None:
        super().__init__(results)
        self._turn = turn
        self._format = format
        self._max_content = max_content
        encoder = partial(_encode_result, turn, format, max_content)
        for result in self:
            result.encoder = encoder

    def to_messages(self) -> list[Any]:
        """The assistant's turn and the results, in the response's own format: add them to your history."""
        results = [_with_files_capped(result.history_entry(), self._max_content) for result in self]
        return formats.encode([_private_copy(self._turn), *results], self._format)


class ResponseOptions(TypedDict, total=False):
    """The options of `process_response`."""

    case_insensitive: bool
    """Ignore the letter case of tool names."""
    parallel: bool
    """Run all the calls at once, whatever their effects."""
    deps: DepsSource | None
    """Values for `Injected` parameters, by name."""
    caller: str | None
    """Who asks."""
    tenant: str | None
    """Whose data it is."""
    allowed_tools: Collection[str] | None
    """Only these tools may run."""
    key: str | None
    """Stands for the whole response, which then runs at most once. Needs an executor with a journal."""
    text_calls: bool
    """Also read the calls that an open model leaves in its text."""
    max_content: int
    """The model sees this many characters of a result."""
    show_errors: Exceptions
    """Exception classes whose text the model may see."""


def process_response(response: Any, tools: Tools, **options: Unpack[ResponseOptions]) -> ToolResults:
    """Run the calls of a whole response from any provider, as an SDK object or a dict.

    Plain tools run like ordinary calls: in this thread, with no timeout or retries. If you pass an executor, its rules
    apply.

    A bare message, a chunk of a stream, several choices or an unknown shape raises `UsageError`. So does a call that
    needs an answer and is no function call, such as a computer action. For LiteLLM, the provider's own stop reason
    counts. LiteLLM drops Anthropic's `schema_enforcement_failed`, so such a call runs if it validates.

    With `text_calls`, an unclosed call counts as cut off, and a call in the model's thoughts does not run. Between
    tags, `None` and `null` are null where the parameter takes null, and an empty tag for an optional parameter that is
    not text leaves the default. Llama's calls without a tag count only as the whole text, and only of a tool that
    exists.

    Calls run only if the model finished its turn, or the provider paused it. They do not run after a token limit, a
    refusal, a provider's failure, or an unknown stop reason. Such calls still get a result, so the history stays valid.
    A bare message is refused because it does not show how the turn ended.
    """
    return run_sync(_process(response, tools, THREAD, **options))


async def aprocess_response(response: Any, tools: Tools, **options: Unpack[ResponseOptions]) -> ToolResults:
    """`process_response`, for async callers."""
    return await _process(response, tools, LOOP, **options)


async def _process(
    response: Any,
    tools: Tools,
    backend: Backend,
    *,
    deps: DepsSource | None = None,
    caller: str | None = None,
    tenant: str | None = None,
    allowed_tools: Collection[str] | None = None,
    key: str | None = None,
    text_calls: bool = False,
    case_insensitive: bool = False,
    parallel: bool = False,
    max_content: int | None = None,
    show_errors: Exceptions = (),
) -> ToolResults:
    executor = tools if isinstance(tools, ToolExecutor) else _inline_executor(tools)
    if case_insensitive or parallel or max_content is not None or show_errors:
        require(max_content is None or max_content > 0, "max_content must be above 0")
        executor, settings = copy(executor), executor.settings
        executor.settings = settings.variant(
            case_insensitive=case_insensitive or settings.case_insensitive,
            parallel=parallel or settings.parallel,
            max_content=max_content or settings.max_content,
            show_errors=exception_classes("show_errors", show_errors) + settings.show_errors,
        )
    if not callable(deps):
        executor.require_dependencies(deps if tenant is None else {"tenant": tenant, **(deps or {})})
    format, reply = formats.read_response(response)
    if text_calls:
        reply = formats.read_text_calls(reply, (tool.spec for tool in executor))
    turn, calls = normalize_reply(reply, set())
    results = refused_results(calls, reply.stop) or await executor.run_batch(
        calls, backend, key, deps, caller, tenant, None, allowed_tools, copies=find_copies(reply.calls)
    )
    return ToolResults(results, turn, format, executor.settings.max_content)


def _inline_executor(tools: Tools) -> ToolExecutor:
    """Give the executor that runs plain tools in place. Their registry keeps it, and with it each tool's pipeline."""
    registry = shared_registry(tools)
    executor = registry.inline_executor
    if not isinstance(executor, ToolExecutor):
        executor = ToolExecutor(registry, timeout=None, max_retries=0)
        executor.settings.run_in = "inline"
        registry.inline_executor = executor
    return executor


def _encode_result(turn: AssistantMessage, format: str, max_content: int, message: ToolMessage) -> JsonObject:
    return formats.encode_result(_with_files_capped(message, max_content), turn, format)


def _with_files_capped(message: ToolMessage, limit: int) -> ToolMessage:
    """Cap a result whose files hold text, since that text is sent as part of it."""
    read: ToolMessage = with_text_files_read(message) if "media" in message else message
    return message if read is message else {**read, "content": clip(read["content"], limit)}


def _private_copy(part: Any) -> Any:
    """Copy a message's dicts and lists, several times as fast as `deepcopy`."""
    twin = part.copy()
    for key, item in part.items() if type(part) is dict else enumerate(part):
        if type(item) is dict or type(item) is list:
            twin[key] = _private_copy(item)
    return twin
