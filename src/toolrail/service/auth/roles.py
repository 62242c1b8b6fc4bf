"""From a token's claims to a caller."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from toolrail.service.auth.callers import Caller
from toolrail.utils.checks import require

_SCOPE_CLAIMS = ("scope", "scp")


@dataclass(frozen=True, slots=True)
class Role:
    """The rights of the tokens that have certain claims.

    Dots in a claim's name lead into nested claims. An `email` that the token marks as unverified does not name a
    caller. The values of `scope` or `scp` in `claims` are the scopes that clients are told to ask for.

    Args:
        rights: What such a token may do. This `Caller`'s name is only the role's, since each token names its own
            caller.
        claims: A token must have each of these values: as the claim, in its list, or as a word of `scope`.
        name_claim: The claim that names the caller.
        tenant_claim: The claim that names the tenant. A token that lacks it is refused.
    """

    rights: Caller
    claims: Mapping[str, Any]
    name_claim: str = "sub"
    tenant_claim: str | None = None

    def __post_init__(self) -> None:
        role = f"The role {self.rights.name!r}"
        is_table = isinstance(self.claims, Mapping) and all(
            isinstance(value, str | int) for _, value in _flattened(self.claims)
        )
        require(is_table, f'{role}: claims takes a table with one value for each, as in {{ groups = "finance" }}')
        are_names = isinstance(self.name_claim, str) and isinstance(self.tenant_claim, str | None)
        require(are_names, f"{role}: name_claim and tenant_claim each take the name of a claim")
        require(None in (self.tenant_claim, self.rights.tenant), f"{role} takes tenant or tenant_claim, not both")

    @property
    def example(self) -> Caller:
        """A caller such as the role gives, for checks at the start."""
        return self.rights if self.tenant_claim is None else replace(self.rights, tenant=self.tenant_claim)

    @property
    def scopes(self) -> list[str]:
        """The scopes that a token needs for this role."""
        return [str(self.claims[name]) for name in _SCOPE_CLAIMS if name in self.claims]

    def matches(self, token: Mapping[str, Any]) -> bool:
        """Tell whether a token has all of the role's claims."""
        found = dict(_flattened(token))
        return all(_has(name, found.get(name), wanted) for name, wanted in _flattened(self.claims))

    def caller_of(self, token: Mapping[str, Any]) -> Caller:
        """Give the caller that a token names. Raises `UsageError` if it does not say who it is."""
        found = dict(_flattened(token))
        if self.name_claim == "email":
            _require_verified_email(found)
        tenant = self.rights.tenant if self.tenant_claim is None else _name(found, self.tenant_claim)
        return replace(self.rights, name=_name(found, self.name_claim), tenant=tenant)


def _require_verified_email(claims: Mapping[str, Any]) -> None:
    """Refuse an address that its holder may have typed in.

    Entra, whose tokens have `tid`, lets a directory give its users any address, and vouches for one by `xms_edov`.
    """
    flags = [claims[name] for name in ("email_verified", "xms_edov") if name in claims]
    require(all(str(flag).lower() in ("true", "1") for flag in flags), "The token's email address is not verified")
    how = 'Have the issuer add the claim xms_edov, or set name_claim = "oid"'
    require(flags or "tid" not in claims, f"The token does not say that its email address is verified. {how}")


def _flattened(claims: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Name nested claims with dots, as in `realm_access.roles`."""
    for name, value in claims.items():
        if isinstance(value, Mapping) and value:
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _has(name: str, claim: Any, wanted: Any) -> bool:
    if name in _SCOPE_CLAIMS and isinstance(claim, str):
        claim = claim.split()
    values = claim if isinstance(claim, list) else [claim]
    return any(value == wanted and type(value) is type(wanted) for value in values)


def _name(claims: Mapping[str, Any], claim: str) -> str:
    value = claims.get(claim)
    require(type(value) in (str, int) and value != "", f"The token needs the claim {claim!r}, with a single name")
    return str(value)
