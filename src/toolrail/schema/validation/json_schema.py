"""Compiles a JSON Schema with jsonschema-rs, which takes a while to load and so is imported on use."""

import re
from typing import Any

import jsonschema_rs

from toolrail.errors import DefinitionError
from toolrail.spec import JsonObject

_is_rfc_3339 = jsonschema_rs.validator_for({"format": "date-time"}, validate_formats=True).is_valid


def compile_schema(schema: JsonObject, *, formats: bool) -> Any:
    """Make a validator that fetches nothing, and quotes no value in its errors."""
    try:
        return jsonschema_rs.validator_for(
            schema, offline=True, validate_formats=formats, formats={"date-time": _is_date_time}, mask="it"
        )
    except ValueError as error:
        place = "".join(f"/{step}" for step in getattr(error, "instance_path", ()))
        reason = str(error).splitlines()[0]
        raise DefinitionError(f"The parameters are not a valid JSON Schema, at #{place}: {reason}") from error


def _is_date_time(text: str) -> bool:
    """Some APIs, such as Jira's, take only an offset without its colon."""
    return _is_rfc_3339(re.sub(r"([+-]\d\d)(\d\d)$", r"\1:\2", text))
