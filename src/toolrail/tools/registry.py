"""Keeps a set of tools by name."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import attrgetter
from threading import Lock
from types import FunctionType
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, Unpack, overload

from pydantic_core import from_json, to_json

from toolrail.errors import DefinitionError, UsageError
from toolrail.formats import definitions
from toolrail.schema.names import tool_alias
from toolrail.spec import JsonObject, ToolSpec
from toolrail.tools.options import ToolOptions
from toolrail.tools.patterns import require_matches, require_policies, with_policies
from toolrail.tools.tool import OtherTool, Tool, as_tool, framework_of, tools_in
from toolrail.utils.checks import nearest

if TYPE_CHECKING:
    from toolrail.tools.embedding import Embedder
    from toolrail.tools.search import SearchIndex

Tools: TypeAlias = Iterable[Callable[..., Any] | OtherTool] | Mapping[str, Callable[..., Any] | OtherTool]
"""A list, a mapping of names to tools, a `ToolRegistry` or a `ToolExecutor`."""

MAX_RECENT_LISTS = 32

F = TypeVar("F", bound=Callable[..., Any])


class ToolRegistry:
    """A registry holds tools by name, and iterates them in the order in which they came.

    Args:
        tools: A list, a mapping of names to tools, or another registry. A repeated name raises `UsageError`.
        embedder: Turns texts into vectors, so that `search` goes by meaning as well as by words.
    """

    def __init__(self, tools: Tools = (), *, embedder: Embedder | None = None) -> None:
        self.by_name: dict[str, Tool[..., Any]] = {}
        self._by_alias: dict[str, Tool[..., Any]] = {}
        self._written: dict[tuple[str, bool | None], tuple[list[ToolSpec], bytes]] = {}
        """The definitions as JSON, by format and strictness, with the specs that they were made from."""
        self.revision = 0
        """Goes up with each change."""
        self.inline_executor: object = None
        """What `process_response` runs these tools with, kept from one response to the next."""
        self.embedder = embedder
        self._index: SearchIndex | None = None
        self._index_lock = Lock()
        self.include(tools)

    @overload
    def register(
        self, tool: F, /, *, name: str | None = None, description: str | None = None, **options: Unpack[ToolOptions]
    ) -> F: ...
    @overload
    def register(
        self,
        /,
        *,
        name: str,
        func: Callable[..., Any],
        description: str | None = None,
        parameters: Mapping[str, Any] | type | None = None,
        **options: Unpack[ToolOptions],
    ) -> Tool[..., Any]: ...
    def register(
        self,
        tool: Any = None,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        parameters: Any = None,
        func: Any = None,
        **options: Unpack[ToolOptions],
    ) -> Any:
        """Add one tool. It also works as a decorator, and then gives the function back.

        Args:
            tool: A function or a `Tool`.
            name: What a model calls it by, in place of its own name.
            description: What a model is told that it does, in place of its docstring.
            parameters: A JSON Schema or a model class, in place of its signature.
            func: The function, by keyword. The new `Tool` is then returned.
            options: The same as for `toolrail.tool`.
        """
        func = func if tool is None else tool
        if parameters is None:
            made = as_tool(func, name, description, options)
        else:
            made = Tool.from_schema(name or "", description or "", parameters, func, **options)
        self._add([made])
        return made if tool is None else tool

    def include(self, tools: Tools, prefix: str = "") -> None:
        """Add all of `tools`, or none. `prefix` goes before each name as it is."""
        if isinstance(tools, Mapping):
            made = [as_tool(tool, name) for name, tool in tools.items()]
        elif framework_of(tools):
            made = tools_in(tools)
        elif isinstance(tools, Iterable) and not isinstance(tools, str):
            made = [tool for thing in tools for tool in tools_in(thing)]
        else:
            raise DefinitionError(f"Pass tools in a list, as in [get_order]; got {type(tools).__name__}.")
        self._add([tool.replace(prefix + tool.name) for tool in made] if prefix else made)

    def apply(self, policies: Mapping[str, ToolOptions], *, inner_agents: bool = False) -> None:
        """Set tools' options by name, or by a pattern such as `files__*`. A name that fits no tool is an error.

        An imported tool that is withheld now gets its options when it comes. With `inner_agents`, it also changes the
        tools of inner agents, at any depth, wherever else those agents are used.
        """
        require_policies(policies)
        registries = self.with_inner() if inner_agents else [self]
        names = [name for registry in registries for name in registry._known()]
        unexpected = [pattern for pattern in policies if not any(each.expects(pattern) for each in registries)]
        require_matches(unexpected, names, "".join(registry._hint() for registry in registries))
        changed = [(registry, with_policies(tool, policies)) for registry in registries for tool in registry]
        for registry, tool in changed:
            registry._put(tool)
        for registry in registries:
            registry._keep_policies(policies)

    def with_inner(self) -> list[ToolRegistry]:
        """List this registry and those of its inner agents, at any depth, each once."""
        inner = (each for tool in self if tool.inner_tools is not None for each in tool.inner_tools.with_inner())
        return list(dict.fromkeys([self, *inner]))

    def get_schemas(self, format: str = "openai-chat", strict: bool | None = None) -> list[JsonObject]:
        """Give the definitions, as `get_tool_defs` does. They are the caller's to change."""
        specs, written = self.specs, self._written.get((format, strict))
        if written is None or written[0] != specs:
            written = self._written[format, strict] = specs, to_json(definitions(specs, format, strict))
        return from_json(written[1])  # type: ignore[no-any-return]

    def search(self, query: str, k: int = 5) -> list[Tool[..., Any]]:
        """List the `k` tools that fit `query` best, best first.

        Any text is a valid query, and its first 4,000 characters are read. At most their 32 rarest words are scored,
        and the commonest are left out once there are 8,000 matches. With an embedder, the score adds up BM25, the
        similarity of the whole texts, and that of each word of the query to the tool's nearest word. The embedder is
        given at most 96 texts a call.

        Words are matched in names, descriptions, parameters and enum values, and the name counts most. Identifiers are
        split, so "http status" finds `getHTTPStatus`. Case, Latin accents and English word endings are ignored.
        Chinese, Japanese, Korean and Thai are matched by pairs of characters. Nothing is translated.
        """
        from toolrail.tools.search import SearchIndex

        with self._index_lock:
            index = self._index = self._index or SearchIndex(self.specs, self.embedder)
        tools = list(self)
        return [tools[position] for position in index.search(query, k)]

    def find(self, name: str, case_insensitive: bool = False) -> Tool[..., Any] | None:
        """Find the tool that a model means by `name`, which may be the stand-in that a provider was given."""
        found = self.by_name.get(name) or self._by_alias.get(name)
        if found or not case_insensitive:
            return found
        alike = {tool for known, tool in (self._by_alias | self.by_name).items() if known.lower() == name.lower()}
        return alike.pop() if len(alike) == 1 else None

    def expects(self, name: str) -> bool:
        """Tell whether there is a tool of this name, or an imported one may come under it."""
        return name in self.by_name

    @property
    def specs(self) -> list[ToolSpec]:
        """What a model is told of each tool, in no provider's format."""
        return [tool.spec_among(self) if tool.runs_scripts else tool.spec for tool in self]

    def __getitem__(self, name: str) -> Tool[..., Any]:
        if name not in self.by_name:
            raise UsageError(f"There is no tool named {name!r}. {nearest(name, list(self.by_name))}")
        return self.by_name[name]

    def __contains__(self, name: object) -> bool:
        return name in self.by_name

    def __iter__(self) -> Iterator[Tool[..., Any]]:
        return iter(self.by_name.values())

    def __len__(self) -> int:
        return len(self.by_name)

    def _known(self) -> list[str]:
        """List the names that a policy may have."""
        return list(self.by_name)

    def _hint(self) -> str:
        """Give advice for a policy that fits no tool."""
        return ""

    def _keep_policies(self, policies: Mapping[str, ToolOptions]) -> None:
        """Hold policies for tools that come later. Only imported ones do."""

    def _add(self, tools: list[Tool[..., Any]]) -> None:
        new: set[str] = set()
        for tool in tools:
            if tool.unbound:
                raise DefinitionError(f"{tool.name} is a method: take it from an instance, not from the class.")
            alias = tool_alias(tool.name)
            if alias in self._by_alias or alias in new:
                raise UsageError(f"Two tools are named {tool.name!r}. Rename one, or include them under a prefix.")
            new.add(alias)
        for tool in tools:
            self._put(tool)

    def _replace_all(self, tools: list[Tool[..., Any]]) -> None:
        """Hold these tools and no others. The tables are swapped whole, since other threads may be reading them."""
        if tools != list(self):
            fresh = ToolRegistry(tools)
            self.by_name, self._by_alias, self._index = fresh.by_name, fresh._by_alias, None
            self.revision += 1

    def _put(self, tool: Tool[..., Any]) -> None:
        self.by_name[tool.name] = self._by_alias[tool_alias(tool.name)] = tool
        self._index = None
        self.revision += 1


def as_registry(tools: Tools) -> ToolRegistry:
    """Give the registry that `tools` is or has, or else a new one."""
    registry = getattr(tools, "registry", tools)
    return registry if isinstance(registry, ToolRegistry) else ToolRegistry(tools)


_recent: dict[tuple[Any, ...], tuple[ToolRegistry, list[Any]]] = {}
"""For each recent list of tools, its registry, and the names and docstrings that it was made from."""

_words = attrgetter("__name__", "__doc__")


def shared_registry(tools: Tools, *, reread: bool = False) -> ToolRegistry:
    """Give a registry that the caller will not change. The same list of functions gives the same registry.

    A hand-written loop passes its list at every turn, and should not pay for it each time. With `reread`, a name or a
    docstring that has changed since is noticed. A list with a closure or a bound method is not remembered, since that
    would keep its data alive.
    """
    if type(tools) is not list and type(tools) is not tuple:
        return as_registry(tools)
    key = tuple(tools)
    try:
        registry, words = _recent[key]
        if not reread or words == list(map(_words, key)):
            return registry
    except (KeyError, TypeError):  # A callable object may have no hash.
        pass
    registry = ToolRegistry(key)
    if all(map(_lives_anyway, key)):
        if len(_recent) >= MAX_RECENT_LISTS:
            _recent.clear()
        _recent[key] = registry, list(map(_words, key))
    return registry


def _lives_anyway(tool: Any) -> bool:
    """Tell whether a tool is a name in its module, or holds nothing but code and plain defaults."""
    if not isinstance(tool, FunctionType | Tool | type):
        return False
    module = sys.modules.get(tool.__module__)
    if getattr(module, getattr(tool, "__name__", ""), None) is tool:
        return True
    if not isinstance(tool, FunctionType) or tool.__closure__ or vars(tool):
        return False
    defaults = (*(tool.__defaults__ or ()), *(tool.__kwdefaults__ or {}).values())
    return all(isinstance(default, str | int | float | None) for default in defaults)


def get_tool_defs(tools: Tools, format: str = "openai-chat", *, strict: bool | None = None) -> list[JsonObject]:
    """Give the definitions of tools, ready for a provider's `tools` argument (for Bedrock, `toolConfig["tools"]`).

    Even without `strict`, a schema is adapted to what its provider accepts, and only "mcp" gets it unchanged. A root
    that is a reference or a union becomes one object. A rule that the provider cannot take moves into the description.

    Anthropic, Gemini and Bedrock refuse some property names, so those get a stand-in, such as `_top` for `$top`.
    "openai-chat" renames no property, so a gateway that forwards to one of those providers may refuse the schema.

    Ollama's SDK keeps only a parameter's `type`, `enum`, `items` and `description`. So references are written out, up
    to 20,000 characters a tool. If a tool has only `**kwargs`, say in its docstring what it takes.

    A list of plain functions is read once. One that holds closures or bound methods is read each time, so as not to
    keep their data alive. Put those in a `ToolRegistry`.

    Args:
        tools: A list, a mapping of names to tools, a `ToolRegistry` or a `ToolExecutor`.
        format: The provider's format, such as "openai-chat", "openai", "anthropic", "gemini" or "bedrock".
        strict: True asks the provider to enforce each schema, and raises `StrictError` for one that it cannot. False
            never asks. None asks where that is the provider's own default, and the schema allows it.
    """
    return shared_registry(tools, reread=True).get_schemas(format, strict)
