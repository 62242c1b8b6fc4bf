"""What a record holds of what its call asks: the arguments in each of their forms, and the call's identity.

An `Identity` is stored by position: add a field only at the end, and with a default.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from toolrail.spec import JsonObject
from toolrail.utils.sensitive import MASK


class Identity(NamedTuple):
    """What makes two calls of one caller the same. `execution/identity.py` works it out."""

    action: str
    """A digest of the tool, the tenant, and those parts of the validated arguments that the other fields do not hold.

    Records are looked up by it. Two calls that share it may be the same, and two that do not are different.
    """
    secrets: str = ""
    """A salted, slow hash of the secret arguments. It tells two passwords apart after both are forgotten."""
    deps: Mapping[str, str] = {}
    """A digest of each plain value among the dependencies that were given for this call or run."""
    nulls: Sequence[str] = []
    """The fields that were sent as `null` and have that default, so that `action` leaves them out."""
    aspects: Mapping[str, Sequence[str]] = {}
    """The digests of each part that can be read in several ways, such as a field that a factory may fill.

    The first is of the part as it was sent. Two calls agree on a part if they share any of its digests.
    """

    @property
    def key(self) -> str:
        """Name the call as it was sent, for those who cannot compare it with each candidate."""
        as_sent = {name: digests[0] for name, digests in self.aspects.items()}
        text = json.dumps([self.action, self.secrets, dict(self.deps), self.nulls, as_sent], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    def resembles(self, other: "Identity | None") -> bool:
        """Tell whether two calls would look the same to a person, who is not shown secrets or dependencies."""
        if other is None or self.action != other.action:
            return False
        shared = self.aspects.keys() & other.aspects.keys()  # A deploy may have added one.
        return not any(set(self.aspects[name]).isdisjoint(other.aspects[name]) for name in shared)

    def means_the_same_as(self, other: "Identity") -> bool:
        """Compare the tools and the arguments. A model that resends a call may spell out more nulls, or fewer.

        But if each call spells out one that the other does not, the two clear different fields.
        """
        ours, theirs = set(self.nulls), set(other.nulls)
        return self.resembles(other) and self.secrets == other.secrets and (ours <= theirs or theirs <= ours)

    def matches(self, other: "Identity | None") -> bool:
        """Compare the dependencies too: those that both calls took, since a deploy may have added one."""
        if other is None or not self.means_the_same_as(other):
            return False
        return all(other.deps.get(name, digest) == digest for name, digest in self.deps.items())


class Subject(NamedTuple):
    """What is to run. An approval is bound to `arguments` and `definition`."""

    sent: JsonObject = {}  # noqa: RUF012  (never changed in place)
    """The arguments as they came, after repairs."""
    generated: Sequence[Any] = ()
    """The defaults that factories made, such as ids, each with its place."""
    edits: JsonObject = {}  # noqa: RUF012
    """What approvers have changed."""
    arguments: JsonObject = {}  # noqa: RUF012
    """`sent`, with `generated`, `edits` and the changes of middleware."""
    shown: JsonObject = {}  # noqa: RUF012
    """`arguments` for people: with their defaults, and with secrets masked."""
    definition: str = ""
    """A hash of the tool's definition."""
    identity: Identity | None = None
    """The identity of the call as it was sent. A call that was not valid has none, and nor has one of format 2."""
    edited_identity: Identity | None = None
    """Its identity with `edits` applied, or else with the changes of middleware, if there are any."""
    can_undo: bool = False
    """Whether its tool has an undo, which will need the secret arguments."""
    forgotten: Sequence[str] = ()
    """The secret arguments that nothing needs any more, and that are now masked in every form."""
    is_erased: bool = False
    """Whether the call's content has been erased, so that only its identity is left."""

    def resembles(self, identity: Identity) -> bool:
        """Tell whether it resembles a call, as it was sent or as it was edited."""
        return identity.resembles(self.identity) or identity.resembles(self.edited_identity)

    @property
    def used_edits(self) -> JsonObject:
        """The edits for the model, which is shown no secret and nothing that middleware has put in their place."""
        shown = self.masked(self.edits)
        stayed = {name for name, value in self.edits.items() if self.arguments.get(name) == value}
        return {name: shown[name] if name in stayed else "(changed again by middleware)" for name in shown}

    def masked(self, arguments: JsonObject) -> JsonObject:
        """Give `sent` or `edits` with its secrets masked. One that middleware took away may have been a secret."""
        public = {name for name, value in self.arguments.items() if self.shown.get(name) == value}
        return {name: value if name in public else self.shown.get(name, MASK) for name, value in arguments.items()}

    def without_secrets(self) -> "Subject":
        """Forget the secret arguments. The identity still recognises the call, so one that has none keeps them."""
        if self.identity is None or (self.shown is self.arguments and not self.identity.secrets):
            return self
        secret = [name for name, value in self.arguments.items() if self.shown.get(name) != value]
        if not (secret or self.identity.secrets) or self.forgotten:
            return self
        sent, edits = self.masked(self.sent), self.masked(self.edits)
        return self._replace(sent=sent, generated=(), edits=edits, arguments=self.shown, forgotten=secret)
