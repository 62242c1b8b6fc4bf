"""The names of calls in the journal. No other module builds or takes apart a key.

Tools pass keys on as idempotency keys, so a user's own key is never rewritten. Two calls can therefore spell the same
key, such as the key `a:0` and the first call of the batch `a`. A record says where it came from, and the later call is
refused as a conflict.
"""

import hashlib
import json
import re
from secrets import token_hex
from typing import Self
from urllib.parse import quote

CALLERS_DAY = 24 * 3600
"""A client does not say where its conversations end, so what policies keep for a caller lasts for this many seconds."""
EXPENDABLE = ("state/known/", "state/seen/")
"""How the keys start of the marks that only let calls through. These alone may go before the rest of their scope."""

_OF_CALLER = "mcp/"
_AS_TOOL = ":agent"
_PLAN = "+plan-"
_UNDO = "undo-"
_OF_CLIENT = re.compile(r"mcp-([0-9a-f]+)-[0-9a-f]+$")
_ROUND = re.compile(r"(.*)~([0-9]{1,9})", re.DOTALL)


class CallKey(str):
    """Names one call, one batch, or the run of an agent that is used as a tool."""

    __slots__ = ()

    @classmethod
    def random(cls) -> Self:
        return cls(token_hex(16))

    @classmethod
    def given(cls, key: str, caller: str | None, tenant: str | None = None) -> Self:
        """Place a user's key among those of its caller."""
        return cls(_prefix(caller, tenant) + key)

    @classmethod
    def for_client(cls, client: str | None, caller: str | None, tenant: str | None) -> Self:
        """Name a new call of a client that has no keys. `client` tells it from the caller's others, where we can."""
        tag = f"{hashlib.sha256(client.encode()).hexdigest()[:12]}-" if client else ""
        return cls.given(f"mcp-{tag}{token_hex(16)}", caller, tenant)

    def client(self) -> str | None:
        """Give what the keys that `for_client` makes for one client have in common."""
        match = _OF_CLIENT.search(self)
        return match[1] if match else None

    def as_given(self, caller: str | None, tenant: str | None = None) -> str:
        """Give back the user's own part."""
        return self.removeprefix(_prefix(caller, tenant))

    def child(self, part: int | str) -> Self:
        """Name a run's turn, a batch's call or a call's own call. It is the same on every replay."""
        return type(self)(f"{self}:{part}")

    def is_beside(self, other: str) -> bool:
        """Tell whether two calls are of one turn or batch."""
        return self.rpartition(":")[0] == other.rpartition(":")[0]

    def is_under(self, other: str) -> bool:
        return self.startswith(f"{other}:")

    def part_under(self, parent: str) -> str:
        return self.removeprefix(f"{parent}:")

    def undo(self, attempt: int) -> Self:
        """Name a try at taking this write back. It is the same whoever orders that."""
        return self.child(f"{_UNDO}{attempt}")

    def is_undo_of(self, write: str) -> bool:
        return self.startswith(f"{write}:{_UNDO}")

    def ancestor_under(self, root: str, depth: int) -> Self:
        """Name the call, `depth` parts under `root`, that this one is or descends from."""
        return type(self)(":".join([root, *self.removeprefix(f"{root}:").split(":")[:depth]]))

    def ticket(self, round: int) -> str:
        """Name one request for a person's answer. A key that looks like a ticket gets its round even in the first."""
        return f"{self}~{round}" if round > 1 or ("~" in self and _ROUND.fullmatch(self)) else str(self)

    @classmethod
    def of_ticket(cls, ticket: str) -> Self:
        match = _ROUND.fullmatch(ticket)
        return cls(match[1] if match else ticket)

    def plan_ticket(self, fingerprint: str) -> str:
        """Name one state of this script's plan."""
        return f"{self}{_PLAN}{fingerprint}"

    @classmethod
    def of_plan_ticket(cls, ticket: str) -> Self:
        """Name the script. It is empty for any other ticket."""
        return cls(ticket.rpartition(_PLAN)[0])

    def run(self) -> str:
        """Name the run whose model made this call, if it is a call of a run's turn."""
        return self.rsplit(":", 2)[0]

    def sub_run(self) -> str:
        """Name the run that an agent does for this call."""
        return self + _AS_TOOL

    def agent_calls(self) -> list[Self]:
        """Name the calls of the agents inside which this call may be, outermost first."""
        return [type(self)(self[: match.start()]) for match in re.finditer(f"{_AS_TOOL}(?=:)", self)]

    @classmethod
    def of_sub_run(cls, run_id: str) -> Self:
        return cls(run_id.removesuffix(_AS_TOOL))


def new_run_id() -> str:
    return f"run_{token_hex(14)}"


def request_digest(call_id: str, name: str, arguments: str | None) -> str:
    """Name a model's call as a history has it, so that a history which is sent back finds its records.

    Some servers give every first call the same id, so the id alone will not do. Leave out `arguments` with secrets.
    """
    return hashlib.sha256(json.dumps([call_id, name, arguments]).encode()).hexdigest()[:32]


def callers_scope(digest: str) -> str:
    """Name the scope of all of one caller's calls, where there is no conversation to go by."""
    return _OF_CALLER + digest


def is_callers_scope(scope: str | None) -> bool:
    return scope is not None and scope.startswith(_OF_CALLER)


def state_key(scope: str, name: str) -> str:
    """Name the mark that holds one value of a conversation's state."""
    return f"state/{name}/{scope}"


def _prefix(caller: str | None, tenant: str | None) -> str:
    if tenant is not None:
        return f"{quote(tenant, safe='')}/{quote(caller or '', safe='')}@"
    return "" if caller is None else f"{quote(caller, safe='')}@"
