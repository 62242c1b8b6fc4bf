"""A registry of tools that somebody else defines, and may change.

A source can rename, rewrite or add a tool at any time, and a policy that was laid over its tools once would miss the
newcomers. So the registry keeps the policies themselves, and a tool is offered only with all of them applied, and only
as the lock file has it.
"""

import logging
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from toolrail.errors import DefinitionError, UsageError
from toolrail.integrations.imported.lock import Change, LockFile, is_same
from toolrail.spec import JsonObject
from toolrail.tools.options import ToolOptions
from toolrail.tools.patterns import budgets_for, matches, with_policies
from toolrail.tools.registry import ToolRegistry
from toolrail.tools.tool import Tool
from toolrail.utils.checks import nearest

log = logging.getLogger("toolrail")


class Import(NamedTuple):
    """What a source defines under one name."""

    definition: JsonObject
    """As the lock file holds it."""
    tool: Tool[..., Any] | None
    """None for what a model reads but cannot call, such as a server's instructions."""


class ImportedTools(ToolRegistry):
    """A registry that holds the imported tools which the lock file, if there is one, accepts."""

    def __init__(self, lock: str | os.PathLike[str] | None = None) -> None:
        super().__init__()
        self.lock = None if lock is None else LockFile(lock)
        self.skipped: dict[str, str] = {}
        """What could not be imported, each with the reason."""
        self.changes: dict[str, Change] = {}
        """What differs from the lock file, by name. A tool that is new or changed is withheld."""
        self.check_policies: Callable[[], None] = lambda: None
        """Called before a tool is taken in. It raises `UsageError` to keep it out, if the policies are out of date."""
        self._imports: Mapping[str, Import] | None = None
        self._policies: list[Mapping[str, ToolOptions]] = []

    def _keep_policies(self, policies: Mapping[str, ToolOptions]) -> None:
        self._policies.append(dict(policies))
        # What a tool spent before it was withheld, or its server went down, still counts against a shared budget.
        for name in {*self._known(), *(pattern for pattern in policies if "*" not in pattern)}:
            for budget in budgets_for(name, policies) if name not in self else ():
                budget.tools.add(name)

    def expects(self, name: str) -> bool:
        return name in self or name in self.changes or self._is_unreachable(name)

    def accept(self, *names: str) -> None:
        """Write these changes, or with no names all of them, to the lock file, and offer their tools."""
        if self.lock is None:
            raise UsageError("These tools have no lock file. Pass lock= when you import them.")
        for name in names:
            if name not in self.changes:
                raise UsageError(f"{name!r} is not among the changes. {nearest(name, list(self.changes))}")
        changes = [self.changes[name] for name in names or self.changes]
        self._require_no_stray_policy({change.name for change in changes if change.found is None})
        self.lock.accept(changes)
        self._update(self._imports or {})

    def _require_no_stray_policy(self, removed: set[str]) -> None:
        """Refuse to forget a guarded tool, since it may be back under a new name, without its guards."""
        known = self._known()
        for pattern in (pattern for policies in self._policies for pattern in policies if pattern != "*"):
            fitting = {name for name in known if matches(pattern, name)}
            if fitting and fitting <= removed:
                raise UsageError(
                    f"{min(fitting)!r} is gone, so the policy {pattern!r} would guard nothing. "
                    "First remove it, or give it the tool's new name."
                )

    def _known(self) -> list[str]:
        """List the names that a policy may have, with those of tools that are not offered now."""
        return [*self.by_name, *self.changes, *self._left_out(), *(self.lock.names() if self.lock else ())]

    def _left_out(self) -> list[str]:
        """List the tools that the source has, but that were not imported."""
        return list(self.skipped)

    def _is_unreachable(self, name: str) -> bool:
        """Tell whether this name or pattern is for a source that cannot be asked now."""
        return False

    def _skip(self, name: str, reason: str) -> None:
        if self.skipped.get(name) != reason:
            log.warning("%r is not imported. %s", name, reason)
        self.skipped[name] = reason

    def _update(self, imports: Mapping[str, Import]) -> None:
        """Hold what the source defines now. An unchanged tool stays as it is, with the state of its limits."""
        self._review({name: each.definition for name, each in imports.items()})
        before = self._imports or {}
        kept = {tool.name: tool for tool in self if tool.name not in before}  # What the program registered itself.
        for name, (definition, tool) in imports.items():
            if tool is not None and name not in self.changes:
                is_current = name in self and name in before and is_same(before[name].definition, definition)
                try:
                    kept[name] = self[name] if is_current else self._with_policies(tool)
                except (DefinitionError, UsageError) as error:
                    self._skip(name, str(error))
        self._replace_all(list(kept.values()))
        self._imports = imports

    def _review(self, definitions: Mapping[str, JsonObject]) -> None:
        if self.lock is None:
            return
        if self._imports is None:  # A file that goes missing later is an error, and accepts nothing.
            self.lock.create(definitions)
        changes = self.lock.changes(definitions)
        for name, change in list(changes.items()):
            if change.found is None and self._is_unreachable(name):
                del changes[name]
            elif change.found is not None and change != self.changes.get(name):
                log.warning("%r is %s, and is withheld until `toolrail lock` accepts it.", name, change.kind)
        self.changes = changes

    def _with_policies(self, tool: Tool[..., Any]) -> Tool[..., Any]:
        self.check_policies()
        for policies in self._policies:
            tool = with_policies(tool, policies)
        return tool
