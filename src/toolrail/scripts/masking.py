"""Keeps the secret arguments that a script spells out from people and logs."""

from collections.abc import Iterable

from pydantic import SecretStr

from toolrail.errors import ToolError
from toolrail.schema.validation.validator import Validator, Values
from toolrail.scripts.sandbox.source import Source
from toolrail.spec import JsonObject
from toolrail.utils.sensitive import MASK


class ScriptValidator(Validator):
    """For a script that names a tool with a secret parameter, any literal may be that secret, so all are masked."""

    def __init__(self, plain: Validator, functions_with_secrets: Iterable[str]) -> None:
        vars(self).update(vars(plain))
        self._functions = list(functions_with_secrets)
        vars(self)["has_secrets"] = True

    def check(self, raw: object, repairs: list[str]) -> tuple[JsonObject, Values]:
        data, values = super().check(raw, repairs)
        return data, (values | {"code": SecretStr(data["code"])}) if self._may_hold_secret(data) else values

    def masked(self, data: JsonObject) -> JsonObject:
        if not self._may_hold_secret(data):
            return data
        try:
            return data | {"code": Source(data["code"]).without_literals(MASK)}
        except (ToolError, KeyError, TypeError, RecursionError):
            return dict.fromkeys(data, MASK)

    def _may_hold_secret(self, data: JsonObject) -> bool:
        text = str(data)
        return any(name in text for name in self._functions)
