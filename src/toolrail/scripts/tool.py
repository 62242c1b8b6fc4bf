"""The tool `run_script`."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Any

from toolrail.errors import UsageError
from toolrail.execution.settings import CompositeTool
from toolrail.schema.validation.validator import Validator
from toolrail.scripts.description import RULES, describe_functions
from toolrail.scripts.masking import ScriptValidator
from toolrail.scripts.names import functions_of
from toolrail.scripts.script import perform
from toolrail.spec import ToolSpec
from toolrail.tools.tool import Tool


class ScriptTool(CompositeTool):
    """Its description, and what is masked of its code, depend on the tools that it is offered with."""

    runs_scripts = True

    def spec_among(self, tools: Iterable[Tool[..., Any]]) -> ToolSpec:
        return _spec(self.spec, describe_functions(functions_of(tools)))

    def validator_among(self, tools: Iterable[Tool[..., Any]]) -> Validator:
        secret = [name for name, tool in functions_of(tools).items() if tool.signature.validator.has_secrets]
        return ScriptValidator(self.signature.validator, secret) if secret else self.signature.validator


@lru_cache(64)
def _spec(plain: ToolSpec, functions: str) -> ToolSpec:
    """Give the same spec for the same text, so that each provider's definition is built once."""
    description = f"{plain.description}\nResults:\n{functions}" if functions else plain.description
    return ToolSpec(plain.name, description, plain.parameters, plain.effect)


def _run_script(
    code: Annotated[str, "Python"],
    atomic: Annotated[bool, "Undo its writes if it fails. Only for tools that can be undone"] = False,
) -> Any:
    raise UsageError("run_script calls other tools: give it to an executor or an agent, along with them.")


run_script = ScriptTool(_run_script, perform, "run_script", RULES, {"effect": "write"}, has_children=True)
"""Give this to an agent or an executor with other tools, and the model can call those from one Python script.

The script's writes that need approval are put to a person as one plan. With `atomic=True`, which the model chooses,
they are undone if the script or any of its calls fails. Once a person has changed or denied a call, or a call that can
need approval has been refused, the script's later writes wait for approval too, even if it caught the error.

**The language.** A script may import collections, datetime, decimal, functools, itertools, json, math, random, re and
statistics. It cannot use `yield`, subclass `Exception`, define `__bool__` or `__len__`, sleep or call `run_script`.
Sets keep the order of insertion, a pattern's `$` does not match before a last newline, and `min`, `max`, `set` and
`dict` take all of a generator before they look at its items. The clock stands still at the script's start, with the
program's offset from UTC.

**Names and checks.** A tool's name that Python cannot use is respelt: `files-read` is `files_read`, and `list` is
`list_`. Results come without their files, and JSON that a tool returns as text stays a `str`. The check before the
start leaves alone untyped results, keys that the script sets, and errors that it catches by name.

**Failures.** When a script fails, the model is told its first 40 writes in full. Of later ones it gets only the values,
up to 30,000 characters. A call of an inner agent counts as one write.

A corrected script gets the stored results of the failed one's writes, since the model never saw them. That holds for
undeclared and `repeatable` writes too. Only an idempotent call runs again.

**Calls and results.** A script gets whole results, after middleware, as dicts and lists. Decimals, dates and times keep
their types, except as keys. Secrets in results are masked, and using the mask is an error. If a script names a tool
with a secret parameter, its literals are masked wherever people see the code.

- `parallel(tool, [{...}, ...])` runs 16 reads at a time, if they have no approval or budget.
- `load_result("r1")` gives the whole of an earlier large result.
- A failed call raises `PermissionError`, `ValueError`, `TimeoutError` or `RuntimeError`.
- The model gets the last expression or assignment, anything printed, and the calls that failed or were denied or
  edited.

**Limits.** A script is refused before it starts if it uses a missing module, tool, argument or result key, or calls a
tool from inside a builtin, such as a sort's `key`. It ends when it passes one of these limits:

- 5 seconds of computing, without its calls, and 256 MB of memory.
- 20,000 calls, and 100,000 characters of code.
- A million characters of printed text, of its result, or of one call's arguments.
- 20 million characters in the arguments of all its calls.
- 8 million characters in one result that it is given, and 200 million in all of them.

A process runs 64 scripts at once, and another waits for up to 30 seconds. A process that was forked after its parent
ran a script cannot run any.
"""
