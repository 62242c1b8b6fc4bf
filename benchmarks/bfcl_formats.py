"""Send every function of the Berkeley Function Calling Leaderboard out in every format, and its answers back in.

    python -m benchmarks.bfcl_formats

No model is involved. Each definition is held against the provider's documented rules. Each reference answer is put in
the form that the definition asks for, wrapped in that provider's response, and run; the function must receive it.
"""

import json
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from jsonschema import Draft202012Validator

from benchmarks import bfcl_data
from benchmarks.bfcl_data import Case
from tests.schema.dialects.provider import STRICT_FORMATS, Offer, call_through, offered, rule_violations, wire_form
from toolrail import StrictError, Tool
from toolrail.formats import FORMATS
from toolrail.schema.walk import transform
from toolrail.spec import JsonObject

MODES = [(format, None) for format in FORMATS] + [(format, True) for format in STRICT_FORMATS]
COLUMNS = ("sent", "sent strict", "cannot be strict", "broke a rule", "answers", "right", "refused", "changed")


class Reference(NamedTuple):
    case: str
    tool: Tool[..., Any]
    arguments: JsonObject


def main() -> None:
    cases = list(single_turn_cases())
    functions = [*(function for case in cases for function in case.functions), *other_functions()]
    tools = {key: _tool(function) for key, function in {_key(each): each for each in functions}.items()}
    references = [
        Reference(case.id, tools[_key(function)], arguments)
        for case in cases
        for function, arguments in reference_calls(case)
    ]
    print(f"{len(cases):,} questions, {len(tools):,} distinct definitions, {len(references):,} reference calls\n")
    print("| format | strict | " + " | ".join(COLUMNS) + " |\n" + "|---" * (len(COLUMNS) + 2) + "|")
    misses: set[str] = set()
    for format, strict in MODES:
        counts = measure(tools.values(), references, format, strict, misses)
        print(f"| {format} | {strict} | " + " | ".join(f"{counts[column]:,}" for column in COLUMNS) + " |", flush=True)
    print("", *sorted(misses), sep="\n")


def measure(
    tools: Iterable[Tool[..., Any]], references: list[Reference], format: str, strict: bool | None, misses: set[str]
) -> Counter[str]:
    """One row of the table. Each miss adds a line of explanation to `misses`."""
    counts: Counter[str] = Counter()
    reasons: Counter[str] = Counter()
    offers = {}
    for tool in tools:
        try:
            offer = offers[tool] = offered(tool, format, strict)
        except StrictError as error:
            reasons[str(error).split(": ", 2)[-1].split(". ")[0]] += 1
        else:
            counts.update({"sent": 1, "sent strict": offer.strict, "broke a rule": len(rule_violations(offer)[:1])})
    counts["cannot be strict"] = reasons.total()
    misses.update(f"not strict for {format}: {count} times {reason}" for reason, count in reasons.items())
    for case, tool, arguments in references:
        if tool in offers:
            outcome = _outcome(tool, offers[tool], arguments)
            counts.update(["answers", outcome])
            if outcome != "right":
                misses.add(f"{outcome}: {case}: {_fault(tool, arguments)}")
    return counts


def single_turn_cases() -> Iterator[Case]:
    with zipfile.ZipFile(bfcl_data.wheel()) as archive:
        files = sorted(file.name for file in zipfile.Path(archive, "bfcl_eval/data/").iterdir() if file.is_file())
    for category in (name.removeprefix("BFCL_v4_").removesuffix(".json") for name in files if name.endswith(".json")):
        if not category.startswith(("format_sensitivity", "memory", "multi_turn", "web_search")):
            yield from bfcl_data.load(category)


def other_functions() -> Iterator[JsonObject]:
    """Those of the multi-turn, memory and web search categories, whose answers are Python source or prose."""
    with zipfile.ZipFile(bfcl_data.wheel()) as archive:
        for file in zipfile.Path(archive, "bfcl_eval/data/multi_turn_func_doc/").iterdir():
            for function in map(json.loads, filter(bytes.strip, file.read_bytes().splitlines())):
                yield function | {"parameters": bfcl_data.to_json_schema(function["parameters"])}


def reference_calls(case: Case) -> Iterator[tuple[JsonObject, JsonObject]]:
    for answer in case.answers:
        for name, acceptable in answer.items():
            function = next(each for each in case.functions if each["name"] == name)
            yield function, _first_choice(acceptable, function["parameters"])


def _first_choice(value: Any, schema: JsonObject) -> Any:
    """BFCL lists the acceptable values of each key, with `""` for "may be left out". This takes the first."""
    if isinstance(value, list):
        return [_first_choice(item, schema.get("items", {})) for item in value]
    if not isinstance(value, dict):
        return value
    chosen = {}
    for name, acceptable in value.items():
        options = acceptable if isinstance(acceptable, list) else [acceptable]
        if name in schema.get("required", ()):
            options = sorted(options, key=lambda option: option == "")
        elif options[:1] == [""]:
            continue
        if options:
            chosen[name] = _first_choice(options[0], schema.get("properties", {}).get(name, {}))
    return chosen


def _outcome(tool: Tool[..., Any], offer: Offer, arguments: JsonObject) -> str:
    result = call_through(tool, offer, wire_form(arguments, tool.spec.parameters, offer))
    if result.error:
        return "refused"
    return "right" if _without_nulls(result.output) == _without_nulls(arguments) else "changed"


def _fault(tool: Tool[..., Any], arguments: JsonObject) -> str:
    """How a reference answer breaks its own function's schema, by an independent validator."""
    closed = transform(
        tool.spec.parameters, lambda node: {"additionalProperties": False} | node if node.get("properties") else node
    )
    error = next(Draft202012Validator(closed).iter_errors(_without_nulls(arguments)), None)
    return f"{error.validator}: {error.message[:100]}" if error else "UNEXPLAINED: it fits its schema"


def _without_nulls(value: Any) -> Any:
    """BFCL's answers say null for "left out", too."""
    if isinstance(value, dict):
        return {name: _without_nulls(item) for name, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _tool(function: JsonObject) -> Tool[..., Any]:
    return Tool.from_schema(function["name"], function["description"], function["parameters"], lambda **given: given)


def _key(function: JsonObject) -> str:
    return json.dumps([function["name"], function["description"], function["parameters"]])


if __name__ == "__main__":
    main()
