"""Logs as lines of JSON, each with the id of the request that led to it."""

import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime

request_id: ContextVar[str | None] = ContextVar("toolrail_request_id", default=None)


class JsonFormatter(logging.Formatter):
    """A record's `facts`, given as `extra={"facts": {...}}`, become fields of its line."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            "request_id": request_id.get(),
            **getattr(record, "facts", {}),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)  # All ASCII, so no text from a client can steer a terminal.


def log_as_json(level: str) -> None:
    """To standard error. Below warnings, only the service's own lines show, unless `level` is debug."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("toolrail" if level == "debug" else "toolrail.service").setLevel(level.upper())
