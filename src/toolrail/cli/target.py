"""TARGET: `file.py` or a module, with an optional `:name`; a file of MCP servers; or an OpenAPI document."""

import importlib
import importlib.util
import inspect
import os
import signal
import sys
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from cyclopts import Parameter

from toolrail.agent import Agent
from toolrail.cli.terminal import output_aside, summary
from toolrail.errors import UsageError
from toolrail.execution import ToolExecutor
from toolrail.tools.registry import ToolRegistry
from toolrail.tools.tool import Tool, framework_of
from toolrail.utils.checks import nearest

Target = Agent[Any] | ToolExecutor


_POLICY_VARIABLE = "TOOLRAIL_POLICY"
_IMPORTED = (".json", ".jsonc", ".yaml", ".yml")

PolicyOption = Annotated[
    Path | None, Parameter(env_var=_POLICY_VARIABLE, help="A TOML file of approvals, budgets and limits for the tools.")
]
LockOption = Annotated[
    Path | None, Parameter(help="A file of accepted definitions. An imported tool that is new or changed is withheld.")
]


def load_target(
    spec: str, *, bare_functions: bool = True, policy: Path | None = None, lock: Path | None = None
) -> Target:
    """Load TARGET under its policy. With `bare_functions`, a module that declares no tools offers its functions."""
    _stop_servers_on_sigterm()
    if not policy and os.environ.get(_POLICY_VARIABLE):  # It also holds for a command that has no --policy.
        policy = Path(os.environ[_POLICY_VARIABLE])
    if not (policy or lock or spec.endswith(_IMPORTED)):
        return _load_python(spec, bare_functions)
    from toolrail.cli.imports import import_tools, refuse_settings
    from toolrail.cli.policy import PolicyFile, read_policy
    from toolrail.integrations.imported.registry import ImportedTools

    settings = read_policy(policy) if policy else PolicyFile()
    if lock:
        settings.lock = str(lock)
    if spec.endswith(_IMPORTED):
        target: Target = ToolExecutor(import_tools(Path(spec), settings), **settings.given("max_content"))
    else:
        refuse_settings(settings, "a Python target", *PolicyFile.model_fields.keys() - {"tools", "budgets"})
        target = _load_python(spec, bare_functions)
        executor_of(target).registry.apply(settings.policies(), inner_agents=True)
    for tools in executor_of(target).registry.with_inner():
        settings.check_thresholds(tools)
        if isinstance(tools, ImportedTools):
            tools.check_policies = settings.require_unedited
    return target


def _stop_servers_on_sigterm() -> None:
    """Close the imported MCP servers on SIGTERM, which by default would end this process and leave them running."""

    def stop(number: int, _: object) -> None:
        client = sys.modules.get("toolrail.integrations.mcp.client.registry")
        if client:
            client.close_all()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, stop)


def _split(spec: str) -> tuple[str, str]:
    """Give the file or the module that TARGET names, and the name in it, if any."""
    place, colon, name = spec.rpartition(":")
    return (place, name) if colon and name.isidentifier() else (spec, "")


def _load_python(spec: str, bare_functions: bool) -> Target:
    place, name = _split(spec)
    module = _import(place)
    if name and not hasattr(module, name):
        raise UsageError(f"{place} has nothing named {name!r}. {nearest(name, list(_public(module)))}")
    found = getattr(module, name) if name else _discover(module, place, bare_functions)
    if isinstance(found, Agent | ToolExecutor):
        return found
    if callable(found) or framework_of(found):
        return ToolExecutor([found])
    if isinstance(found, Iterable) and not isinstance(found, str):
        return ToolExecutor(found)
    raise UsageError(f"{spec} is a {type(found).__name__}, and not an agent, an executor or tools.")


def executor_of(target: Target) -> ToolExecutor:
    return target.executor if isinstance(target, Agent) else target


def file_of(spec: str) -> Path:
    """Give the file that TARGET has been loaded from, wherever the command was started."""
    place, _ = _split(spec)
    return Path(getattr(sys.modules.get(place), "__file__", None) or place).absolute()


def beside_policy(executor: ToolExecutor, policy: Path | None) -> ToolExecutor:
    """Give an executor that has no journal the one beside its policy file, wherever the command was started."""
    if executor.journal or not policy:
        return executor
    return executor.replace(journal=os.environ.get("TOOLRAIL_JOURNAL") or policy.with_name("toolrail.db"))


def with_budget_journal(executor: ToolExecutor, policy: Path | None) -> ToolExecutor:
    """Do as `beside_policy` does, but only if a budget needs that. Trying a tool should leave no file behind."""
    tools = executor.settings.all_tools()
    has_lasting_budget = any(budget.per != "run" for tool in tools for budget in tool.options.budget)
    return beside_policy(executor, policy) if has_lasting_budget else executor


def agent_of(target: Target, model: str | None, base_url: str | None) -> Agent[Any] | None:
    """Make an agent with the given model, else the target's own, else the environment's. Without one, give None."""
    if isinstance(target, Agent):
        return target.replace(model=model, base_url=base_url)
    if not model:
        model, base_url = os.environ.get("TOOLRAIL_MODEL"), base_url or os.environ.get("TOOLRAIL_BASE_URL")
    return Agent(model, target, base_url=base_url or None) if model else None


def require_agent(target: Target, model: str | None, base_url: str | None) -> Agent[Any]:
    agent = agent_of(target, model, base_url)
    if agent:
        return agent
    raise UsageError('There is no model. Pass --model "provider:name", or set TOOLRAIL_MODEL.')


def _import(place: str) -> ModuleType:
    is_file = place.endswith(".py") or os.sep in place
    path = Path(place).resolve()
    if is_file and not (path.is_file() and path.suffix == ".py"):
        raise UsageError(f"{place} is not a Python file." if path.exists() else f"There is no file {place}.")
    try:
        with output_aside():
            if is_file:
                return _import_file(path)
            sys.path.insert(0, str(Path.cwd()))
            return importlib.import_module(place)
    except (Exception, SystemExit) as error:
        raise UsageError(f"{place} cannot be loaded. {summary(error, within=str(path))}") from error


def _import_file(path: Path) -> ModuleType:
    """Import a file, under its own name if that displaces no other module, so that its siblings can import it too."""
    packages = list(takewhile(lambda folder: (folder / "__init__.py").is_file(), path.parents))
    names = [*(package.name for package in reversed(packages)), path.stem]
    if packages and "." not in "".join(names) and not _is_taken(names[0], packages[-1] / "__init__.py"):
        sys.path.insert(0, str(packages[-1].parent))
        sys.path.append(str(path.parent))
        return importlib.import_module(".".join(names).removesuffix(".__init__"))
    is_taken = path.stem.isidentifier() and _is_taken(path.stem, path)
    sys.path.insert(len(sys.path) if is_taken else 0, str(path.parent))
    is_free = path.stem.isidentifier() and not is_taken and path.stem not in sys.modules
    spec = importlib.util.spec_from_file_location(path.stem if is_free else "toolrail_target", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _is_taken(name: str, file: Path) -> bool:
    """Tell whether this name already leads to something other than `file`."""
    if name == "__main__" or name in sys.stdlib_module_names:
        return True
    spec = importlib.util.find_spec(name)
    return bool(spec and spec.origin and Path(spec.origin).resolve() != file.resolve())


def _public(module: ModuleType) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if not name.startswith("_")}


def _discover(module: ModuleType, place: str, bare_functions: bool) -> Any:
    public = _public(module)
    for kind in Agent, ToolExecutor, ToolRegistry:
        found = {id(value): name for name, value in public.items() if isinstance(value, kind)}
        if len(found) > 1:
            raise UsageError(
                f"{place} has several of {kind.__name__}. Name one: {place}:{' or :'.join(found.values())}"
            )
        for name in found.values():
            return public[name]
    tools = {id(value): value for value in public.values() if isinstance(value, Tool) or framework_of(value)}
    if tools:
        return list(tools.values())
    own = (value for value in public.values() if inspect.isfunction(value) and value.__module__ == module.__name__)
    functions = list(dict.fromkeys(own))
    if functions and not bare_functions:
        raise UsageError(
            f"{place} declares no tools. Mark each function to serve with @tool, or name one: {place}:NAME"
        )
    if not functions:
        raise UsageError(f"{place} has no agent, executor, registry, tool or public function.")
    return functions
