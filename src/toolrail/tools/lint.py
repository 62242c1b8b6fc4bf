"""Checks tools offline, for what a provider would refuse or ignore, and for what makes a model choose badly."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from inspect import Parameter, isabstract
from itertools import pairwise
from math import ceil
from typing import Annotated, Any, Literal, get_args, get_origin

from typing_extensions import is_protocol

from toolrail.calls import Later
from toolrail.errors import DefinitionError, StrictError
from toolrail.formats import FORMATS, definition
from toolrail.formats.codec import codec
from toolrail.formats.definitions import check_count
from toolrail.media import File
from toolrail.rendering.converters import converter_for
from toolrail.rendering.libraries import unevaluated
from toolrail.schema.dialects import adapt, renamed
from toolrail.schema.dialects.portable import compact
from toolrail.schema.dialects.strict import CONSTRAINTS
from toolrail.schema.dialects.subsets import SUBSETS
from toolrail.schema.flat import flatten, split
from toolrail.schema.names import tool_alias
from toolrail.schema.walk import nodes
from toolrail.spec import JsonObject, ToolSpec
from toolrail.tools.registry import Tools, as_registry
from toolrail.tools.tool import Tool, as_tool
from toolrail.tools.words import words

BYTES_PER_TOKEN = 4.5
SIMILARITY = 0.8
CANDIDATES_PER_TERM = 16
_READING = frozenset(words("read get fetch list search browse scrape crawl download open"))
_OUTSIDE = frozenset(
    words("fetch browse scrape crawl download web webpage url mail email inbox ticket comment review rss")
)


@dataclass(frozen=True)
class Finding:
    """A finding is one thing that `lint` has to say.

    Attributes:
        tool: The tool's name, or None for the set as a whole.
        level: An "error" is what a provider would refuse under default settings. The others are "warning" and "note".
        code: A short name for the kind of finding, such as "no-description".
        message: What is wrong, and how to mend it.
        format: The format that it concerns, or None if it concerns all.
    """

    tool: str | None
    level: Literal["error", "warning", "note"]
    code: str
    message: str
    format: str | None = None


def lint(tools: Tools, formats: Iterable[str] | None = None) -> list[Finding]:
    """List what is wrong with tools. Nothing is sent, and no tool runs.

    Two tools are similar if their names differ only in letter case and separators, or if their descriptions share 80%
    of their words and word pairs. To stay fast, each tool is compared only with the latest few that share one of its
    rarest terms. In a large set with a small vocabulary, a pair can therefore be missed.

    An **error** is what a provider would refuse:

    - `too-many-tools`: the provider takes fewer tools in one request. Chat Completions takes 128, and Gemini 512.
    - `refused`: the provider cannot take this schema.

    A **warning** is likely to mislead a model, or to be unsafe:

    - `no-description`, `undocumented-parameter`: the tool, or a top-level parameter, has no description.
    - `impossible-parameter`: a parameter's `enum` contradicts its `type`.
    - `undeclared-effect`: the tool has no `effect`, so it is treated as a write.
    - `undeclared-untrusted`: the tool seems to fetch what outsiders write, and other tools can write.
    - `unreadable-result`: a model cannot be shown the return type.
    - `similar-tools`: another tool has nearly the same name or description.

    A **note** tells how a definition is changed for a provider:

    - `not-strict`: the tool cannot be strict. Treat this as an error if you use `strict=True`.
    - `ignored-keyword`: a constraint reaches the model only as words. It is still enforced.
    - `renamed-tool`, `renamed-parameter`: the provider refuses the name, so a stand-in is sent and mapped back.

    Args:
        tools: A list, a mapping of names to tools, a `ToolRegistry` or a `ToolExecutor`.
        formats: The providers' formats to check them for. The default is every format.
    """
    registry = as_registry(tools)
    asked = [formats] if isinstance(formats, str) else formats or FORMATS
    chosen = list(dict.fromkeys(codec(format).FORMAT for format in asked))
    findings: list[Finding] = []
    for tool in registry:
        findings += _check_tool(tool)
        for format in chosen:
            findings += _check_definition(tool.spec, format)
    findings += _similar(registry.specs)
    findings += _undeclared_fetching(list(registry))
    refused = {finding.format for finding in findings if finding.level == "error"}
    for format in chosen:
        if format not in refused:
            findings += _check_request(registry.specs, format)
    return findings


def token_cost(tool: Callable[..., Any], format: str = "openai-chat") -> int:
    """Estimate how many tokens a tool's definition adds to every request in a provider's `format`.

    It counts 4.5 bytes of compact JSON as a token. Providers count differently, so use it to compare tools, and not to
    predict a bill.
    """
    return tokens_in(definition(as_tool(tool).spec, format))


def tokens_in(defined: JsonObject) -> int:
    """Estimate the tokens of a tool's definition."""
    return ceil(len(compact(defined).encode(errors="replace")) / BYTES_PER_TOKEN)


def _check_tool(tool: Tool[..., Any]) -> Iterator[Finding]:
    root = tool.spec.parameters
    if not tool.description.strip():
        yield Finding(tool.name, "warning", "no-description", "It has no description. Give it a docstring.")
    parameters = flatten(root, root).get("properties", {})
    bare = [name for name, node in parameters.items() if not _is_described(node, root)]
    if bare:
        yield Finding(tool.name, "warning", "undocumented-parameter", f"No description for: {', '.join(bare)}.")
    impossible = [name for name, node in parameters.items() if node is not False and _is_impossible(node, root)]
    if impossible:
        message = f"No value fits both the type and the enum of: {', '.join(impossible)}."
        yield Finding(tool.name, "warning", "impossible-parameter", message)
    unreadable = sorted({cls.__name__ for cls in _unreadable(tool.signature.returns)})
    if unreadable:
        message = f"A model cannot be shown a {' or '.join(unreadable)}. Return plain data, or use register_renderer."
        yield Finding(tool.name, "warning", "unreadable-result", message)
    if not tool.options.effect_declared:
        message = 'It is taken for a write. Say effect="read", "idempotent" or "write".'
        yield Finding(tool.name, "warning", "undeclared-effect", message)


def _undeclared_fetching(tools: Sequence[Tool[..., Any]]) -> Iterator[Finding]:
    """Warn of a tool that seems to fetch outsiders' text, in a set that can write and declares nothing untrusted."""
    if any("untrusted" in tool.policy for tool in tools):
        return
    writers = {tool.name for tool in tools if tool.options.effect != "read"}
    for tool in tools:
        in_name = set(words(tool.name))
        takes_url = any("url" in words(name) for name in tool.spec.parameters.get("properties", ()))
        may_read = tool.options.effect == "read" or not _READING.isdisjoint(in_name)
        if may_read and (takes_url or not _OUTSIDE.isdisjoint(in_name)) and writers - {tool.name}:
            message = (
                "It looks as if outsiders write its result, and that text could make the model call a write. "
                "Say untrusted=True, or name the fields, or say untrusted=False."
            )
            yield Finding(tool.name, "warning", "undeclared-untrusted", message)


def _unreadable(annotation: Any) -> Iterator[type]:
    """Yield the classes in a return annotation whose instances a model would not be shown."""
    origin = get_origin(annotation)
    if origin is Annotated:
        yield from _unreadable(get_args(annotation)[0])
    elif isinstance(origin, type) and converter_for(origin) is unevaluated:  # Such as `Query[User]`.
        yield origin
    elif origin is not None:
        yield from (cls for argument in get_args(annotation) for cls in _unreadable(argument))
    elif isinstance(annotation, type) and annotation not in (Any, object, Later, Parameter.empty):
        cls: type = annotation
        is_concrete = not (isabstract(cls) or is_protocol(cls))
        if is_concrete and converter_for(cls) in (None, unevaluated) and not issubclass(cls, File):
            yield cls


def _is_described(node: JsonObject | bool, root: JsonObject) -> bool:
    flat = flatten(node, root)
    return any(flatten(part, root).get("description") for part in (flat, *flat.get("anyOf", ())))


def _is_impossible(node: JsonObject | bool, root: JsonObject) -> bool:
    return split(flatten(node, root)) == []


def _check_definition(spec: ToolSpec, format: str) -> Iterator[Finding]:
    provider = codec(format)
    dialect: Any = format.removesuffix("-chat")
    try:
        sent = adapt(spec.parameters, dialect, strict=False)
    except DefinitionError as error:
        yield Finding(spec.name, "error", "refused", str(error), format)
        return
    if not provider.TOOL_NAME.fullmatch(spec.name):
        yield Finding(spec.name, "note", "renamed-tool", f"It goes out as {tool_alias(spec.name)}.", format)
    aliases = renamed(spec.parameters, dialect)
    if aliases:
        message = "; ".join(f"{name} goes out as {alias}" for name, alias in aliases.items())
        yield Finding(spec.name, "note", "renamed-parameter", f"{message}.", format)
    if dialect in SUBSETS:
        try:
            strict = adapt(spec.parameters, dialect, strict=True)
        except StrictError as error:
            yield Finding(spec.name, "note", "not-strict", str(error), format)
        else:
            if format == "openai":  # Only this format is strict by default.
                sent = strict
    lost = sorted(_constraints(spec.parameters) - _constraints(sent))
    if lost:
        message = f"The provider does not enforce {', '.join(lost)}. The model is told in words; dispatch enforces it."
        yield Finding(spec.name, "note", "ignored-keyword", message, format)


def _constraints(schema: JsonObject) -> set[str]:
    found: set[str] = set()
    for node in nodes(schema):
        keywords = node.keys() & CONSTRAINTS
        if "prefixItems" in node:  # A tuple's length is said by its members.
            keywords -= {"minItems", "maxItems"}
        if node.get("format") == "decimal":  # That is our own mark.
            keywords.discard("format")
        found |= keywords
    return found


def _check_request(specs: Sequence[ToolSpec], format: str) -> Iterator[Finding]:
    try:
        check_count(len(specs), format)
    except DefinitionError as error:
        yield Finding(None, "error", "too-many-tools", str(error), format)


def _similar(specs: Sequence[ToolSpec]) -> Iterator[Finding]:
    """Find for each tool one earlier tool with the same name but for spelling, or nearly the same description."""
    by_name: dict[str, int] = {}
    for position, twin in enumerate(_near_duplicates([_terms(spec.description) for spec in specs])):
        name = specs[position].name
        namesake = by_name.setdefault("".join(words(name)), position)
        if namesake != position or twin is not None:
            what, other = ("description", twin) if twin is not None else ("name", namesake)
            message = f"Its {what} is nearly that of {specs[other].name}, so a model may confuse them."
            yield Finding(name, "warning", "similar-tools", message)


def _terms(text: str) -> set[str]:
    """Give a text's words and neighbouring pairs, so that "miles to km" is not "km to miles"."""
    found = words(text)
    return {*found, *map(" ".join, pairwise(found))}


def _near_duplicates(texts: list[set[str]]) -> Iterator[int | None]:
    """Yield for each set the position of an earlier one that is nearly equal to it.

    Two such sets must share one of their rarest terms, so only those are indexed, each with its latest few sets.
    """
    frequency = Counter(term for terms in texts for term in terms)
    index: defaultdict[str, deque[int]] = defaultdict(lambda: deque(maxlen=CANDIDATES_PER_TERM))
    for position, terms in enumerate(texts):
        rarest = sorted(terms, key=lambda term: (frequency[term], term))[: int(len(terms) * (1 - SIMILARITY)) + 2]
        candidates = sorted({earlier for term in rarest for earlier in index[term]})
        yield next((earlier for earlier in candidates if _jaccard(terms, texts[earlier]) >= SIMILARITY), None)
        for term in rarest:
            index[term].append(position)


def _jaccard(left: set[str], right: set[str]) -> float:
    shared = len(left & right)
    return shared / (len(left) + len(right) - shared)
