"""`toolrail schema`, `call` and `lint`."""

import json
import sys
from typing import Annotated, Literal

from cyclopts import Parameter

from toolrail.calls import ToolCall
from toolrail.cli.target import PolicyOption, executor_of, load_target, with_budget_journal
from toolrail.cli.terminal import ask_approval, note, one_line, output_aside, printable
from toolrail.tools.registry import get_tool_defs


def schema(
    target: str,
    /,
    *,
    format: str = "openai-chat",
    strict: Annotated[bool | None, Parameter(negative="--no-strict")] = None,
    policy: PolicyOption = None,
) -> None:
    """Print the definitions that a model is given.

    Args:
        target: file.py or a module, with an optional :name.
        format: openai-chat, openai, anthropic, gemini, bedrock, ollama or mcp.
        strict: Keep to the provider's strict subset.
    """
    definitions = get_tool_defs(executor_of(load_target(target, policy=policy)), format, strict=strict)
    print(printable(json.dumps(definitions, indent=2, ensure_ascii=False)))


def call(target: str, name: str, arguments: str = "{}", /, *, policy: PolicyOption = None) -> int:
    """Run one tool, as a model's call would, and print what the model would see.

    Standard output gets nothing else. Errors, repairs and the tool's own prints go to standard error. A tool that needs
    approval asks for it if standard input is a terminal.

    Args:
        target: file.py or a module, with an optional :name.
        name: The tool.
        arguments: A JSON object.
    """
    executor = with_budget_journal(executor_of(load_target(target, policy=policy)), policy)
    if sys.stdin.isatty() and not executor.approver:
        executor = executor.replace(approver=ask_approval)
    with output_aside():
        result = executor.execute(ToolCall("call", name, arguments))
    for repair in result.repairs:
        note(f"Repaired: {one_line(repair)}")
    print(printable(result.content), file=sys.stderr if result.error else sys.stdout)
    return 1 if result.error else 0


def lint(
    target: str,
    /,
    *,
    format: list[str] | None = None,
    fail_on: Literal["error", "warning", "note"] = "error",
    policy: PolicyOption = None,
) -> int:
    """Check tools against each provider's rules, offline.

    Args:
        target: file.py or a module, with an optional :name.
        format: A format to check; may be repeated. All, by default.
        fail_on: The least level of finding that gives exit status 1.
    """
    from toolrail.tools.lint import lint, token_cost

    tools = executor_of(load_target(target, policy=policy))
    findings = lint(tools, format)
    for finding in findings:
        where = f" [{finding.format}]" if finding.format else ""
        print(
            one_line(f"{finding.level}: {finding.tool or 'all tools'}{where}: {finding.message} ({finding.code})", None)
        )
    costs = {tool.name: token_cost(tool) for tool in tools}
    print("Approximate tokens in every request:")
    for name, cost in [*costs.items(), ("in all", sum(costs.values()))]:
        print(f"{cost:>8}  {one_line(name)}")
    levels = ["note", "warning", "error"]
    return int(any(levels.index(finding.level) >= levels.index(fail_on) for finding in findings))
