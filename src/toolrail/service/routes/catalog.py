"""Describing tools, to a model and to a person."""

from contextlib import suppress
from dataclasses import asdict
from functools import lru_cache
from typing import Annotated

from fastapi import APIRouter, Query

from toolrail.errors import DefinitionError
from toolrail.formats import FORMATS, definition, definitions
from toolrail.service.errors import Problem
from toolrail.service.routes.common import TheCaller, TheService
from toolrail.service.schemas.responses import Catalog, Definitions, ToolLine, ToolPage, errors
from toolrail.tools.lint import Finding, lint, tokens_in
from toolrail.tools.tool import Tool

router = APIRouter(tags=["tools"])

Format = Annotated[str, Query(json_schema_extra={"enum": list(FORMATS)})]

# These routes are sync, and so run in threads: their work grows with the number of tools.


@router.get("/v1/tools")
def list_tools(service: TheService, caller: TheCaller, format: Format = "openai-chat") -> Definitions:
    """The definitions of the caller's tools, ready for a provider's `tools` argument."""
    tools = service.calls.tools_for(caller)
    specs = [tool.spec_among(tools) for tool in tools]
    try:
        return Definitions(tools=definitions(specs, format))
    except (ValueError, DefinitionError) as error:
        raise Problem(422, "validation", str(error)) from error


@router.get("/v1/catalog")
def search_tools(service: TheService, caller: TheCaller, q: Annotated[str, Query(max_length=200)] = "") -> Catalog:
    """List the caller's tools. With `q`, list those whose name contains it, and then those that a search finds."""
    tools = service.calls.tools_for(caller)
    query = q.strip().lower()
    if query:
        registry = service.executor.registry
        found = [tool for tool in registry.search(query, len(registry)) if caller.may_call(tool.name)]
        named = [tool for tool in tools if query in tool.name.lower()]
        named.sort(key=lambda tool: (tool.name != q.strip(), tool.name.lower().index(query), len(tool.name)))
        tools = list(dict.fromkeys(named + found))
    return Catalog(tools=[_line(tool) for tool in tools])


@router.get("/v1/catalog/{name:path}", responses=errors(404))
def read_tool(service: TheService, caller: TheCaller, name: str) -> ToolPage:
    """One tool: its schema, each provider's definition, and what the linter finds."""
    tool = service.calls.resolve(name, caller)
    tools = service.calls.tools_for(caller)
    spec = tool.spec_among(tools)  # A script's description lists the tools that it can call.
    defined = {}
    for format in FORMATS:
        with suppress(DefinitionError):  # The findings say why.
            defined[format] = definition(spec, format)
    findings = _lint(tuple(tools))
    switch = service.views.stopping_switch(tool.name, caller.tenant, service.executor.disabled())
    any_definition = defined.get("openai-chat") or next(iter(defined.values()), None)
    return ToolPage.of(
        _line(tool),
        parameters=tool.validator_among(tools).schema_for_forms(),
        definitions=defined,
        findings=[asdict(finding) for finding in findings if finding.tool in (tool.name, None)],
        switched_off=switch.reason if switch else None,
        tokens=tokens_in(any_definition) if any_definition else None,
    )


@lru_cache(maxsize=16)
def _lint(tools: tuple[Tool[..., object], ...]) -> list[Finding]:
    """Some findings show only beside other tools, and some are about the whole set."""
    return lint(tools)


def _line(tool: Tool[..., object]) -> ToolLine:
    rule = tool.options.approve
    return ToolLine.of(
        tool,
        effect=tool.options.effect,
        approval="sometimes" if rule and rule.when else "always" if rule else "never",
    )
