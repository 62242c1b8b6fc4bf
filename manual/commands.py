"""Writes the reference of the command, from what its `--help` is made of."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

from cyclopts import App, Argument

from manual import markdown
from toolrail.cli import app
from toolrail.cli.options import TemporalOptions

PAGE = Path(__file__).parent.parent / "docs/reference/commands.md"
INTRODUCTION = """`toolrail COMMAND --help` prints the same. [The command](../cli.md) explains `TARGET`, the policy file
and the exit status. Where an option has a variable, that environment variable is read if you leave the option out."""
TEMPORAL_OPTIONS = {f"--{name.replace('_', '-')}" for name in TemporalOptions.__annotations__}


def pages() -> dict[Path, str]:
    return {PAGE: markdown.page(_blocks())}


def _blocks() -> Iterator[str]:
    yield "# Commands and options"
    yield markdown.notice("the command's help")
    yield INTRODUCTION
    temporal: list[Argument] = []  # Several commands take these, so they are listed once.
    for name, command in _commands(app):
        taken = command.assemble_argument_collection(default_parameter=app.default_parameter, parse_docstring=True)
        arguments = [each for each in taken if each.show]
        yield f"## {name}"
        yield f"```text\n{' '.join(['toolrail', name, *_usage(arguments)])}\n```"
        yield _with_code(inspect.getdoc(command.default_command).split("\n\nArgs:")[0])
        yield _options([each for each in arguments if each.name not in TEMPORAL_OPTIONS])
        if any(each.name in TEMPORAL_OPTIONS for each in arguments):
            temporal = [each for each in arguments if each.name in TEMPORAL_OPTIONS]
            yield "It also takes [the options for Temporal](#options-for-temporal)."
    yield "## Options for Temporal"
    yield _options(temporal)


def _commands(group: App, prefix: str = "") -> Iterator[tuple[str, App]]:
    for name in group:
        if name.startswith("-"):
            continue
        if group[name].default_command:
            yield prefix + name, group[name]
        else:
            yield from _commands(group[name], f"{prefix}{name} ")


def _usage(arguments: list[Argument]) -> Iterator[str]:
    for argument in arguments:
        if not argument.name.startswith("-"):
            yield argument.name if argument.required else f"[{argument.name}]"
        elif argument.required:
            yield f"{argument.name} {argument.name.lstrip('-').upper()}"
    yield "[OPTIONS]"


def _options(arguments: list[Argument]) -> str:
    rows = [(_in_code(each.names), " ".join(_meaning(each))) for each in arguments]
    return markdown.table(("Option", "Meaning"), rows)


def _meaning(argument: Argument) -> Iterator[str]:
    yield _with_code(argument.parameter.help or "")
    if argument.get_choices():
        yield f"It is one of {_in_code(argument.get_choices())}."
    default = argument.field_info.default
    if default and default is not inspect.Parameter.empty:
        yield f"The default is `{default}`."
    if argument.parameter.env_var:
        yield f"Its variable is {_in_code(argument.parameter.env_var)}."


def _with_code(text: str) -> str:
    """Mark the names of options and variables as code, which the help leaves as plain text."""
    return re.sub(r"(?<![`\w])(--[a-z-]+|[A-Z]+_[A-Z_]+)", r"`\1`", text)


def _in_code(names: tuple[str, ...]) -> str:
    return ", ".join(f"`{name}`" for name in names)
