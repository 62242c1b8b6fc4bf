"""Tokens, against an issuer on loopback."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from jwt.algorithms import ECAlgorithm, RSAAlgorithm

from tests.service.server import Server
from toolrail.errors import UsageError
from toolrail.service import Caller, Oidc, Role, read_roles
from toolrail.service.auth import oidc

AUDIENCE = "desk"
KEYS = {"rsa": rsa.generate_private_key(65537, 2048), "ec": ec.generate_private_key(ec.SECP256R1())}
ROLES = """
[finance]
claims = { realm.roles = "finance", scope = "decide" }
name_claim = "email"
tenant_claim = "org"
approve = ["refund"]

[staff]
claims = { "realm.roles" = "staff" }
tenant_claim = "org"
tools = ["refund"]
"""


class Issuer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Pages)
        self.url, self.published, self.fetches, self.is_up = f"http://127.0.0.1:{self.server_port}", ["rsa"], 0, True

    def token(self, key="rsa", signer=None, **claims):
        usual = {"iss": self.url, "aud": AUDIENCE, "sub": "ann", "exp": time.time() + 600}
        claims = {name: value for name, value in (usual | claims).items() if value is not None}
        signer = signer or key
        return jwt.encode(claims, KEYS[signer], "RS256" if signer == "rsa" else "ES256", {"kid": key})


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer = self.server
        if self.path == "/keys":
            issuer.fetches += 1
            kinds = {"rsa": RSAAlgorithm, "ec": ECAlgorithm}
            body = {"keys": [kinds[n].to_jwk(KEYS[n].public_key(), True) | {"kid": n} for n in issuer.published]}
        else:
            body = {"issuer": issuer.url, "jwks_uri": f"{issuer.url}/keys"}
        self.send_response(200 if issuer.is_up else 503)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def issuer():
    with Issuer() as issuer:
        threading.Thread(target=issuer.serve_forever, args=[0.01]).start()
        yield issuer
        issuer.shutdown()


@pytest.fixture
def me(office, issuer):
    """Asks who a token is. `office.skipped` is the age of the service."""

    def serve(roles=(), audience=AUDIENCE):
        client = office.serve(authenticate=Oidc(issuer.url, audience, roles, clock=lambda: office.skipped))["-"]
        return lambda token: client.get("/v1/me", headers={"Authorization": f"Bearer {token}"})

    return serve


def test_only_the_issuers_live_tokens_for_this_audience_are_taken(issuer, me):
    ask, claims = me(), jwt.decode(issuer.token(), options={"verify_signature": False})
    assert (ask(issuer.token()).json()["name"], ask(issuer.token()).json()["approve"]) == ("ann", False)
    foreign = rsa.generate_private_key(65537, 2048)
    refused = {
        "expired": issuer.token(exp=time.time() - 60),
        "for ever": issuer.token(exp=None),
        "early": issuer.token(nbf=time.time() + 600),
        "another audience": issuer.token(aud="other"),
        "no audience": issuer.token(aud=None),
        "another issuer": issuer.token(iss=f"{issuer.url}/other"),
        "foreign": jwt.encode(claims, foreign, "RS256", {"kid": "rsa"}),
        "another kind of key": issuer.token("rsa", signer="ec"),
        "unsigned": jwt.encode(claims, None, "none", {"kid": "rsa"}),
        "shared secret": jwt.encode(claims, "s" * 32, "HS256", {"kid": "rsa"}),
        "no token": "a.b.c",
    }
    assert {why: ask(token).status_code for why, token in refused.items()} == dict.fromkeys(refused, 401)


def test_a_token_may_name_any_of_the_audiences_and_cognitos_names_its_client(issuer, me):
    ask = me(audience=["desk", "https://desk.example/mcp"])
    cognito = {"aud": None, "token_use": "access", "client_id": "desk"}
    for claims in {"aud": "https://desk.example/mcp"}, {"aud": ["other", "desk"]}, cognito:
        assert ask(issuer.token(**claims)).status_code == 200, claims
    for change in {"client_id": "other"}, {"client_id": None}, {"token_use": "id"}, {"aud": "other"}, {"aud": "des"}:
        assert ask(issuer.token(**cognito | change)).status_code == 401, change


def test_an_address_from_entra_names_a_caller_only_if_entra_vouches_for_it(issuer, me):
    ask = me([Role(Caller("staff"), {}, name_claim="email")])
    statuses = {True: 200, "1": 200, False: 403, "0": 403, None: 403}
    tokens = {flag: issuer.token(tid="directory", email="ann@acme", xms_edov=flag) for flag in statuses}
    assert {flag: ask(token).status_code for flag, token in tokens.items()} == statuses


def test_the_challenge_names_the_scopes_to_ask_for(office, issuer):
    client = office.serve(authenticate=Oidc(issuer.url, AUDIENCE, scopes=["api://desk/use", "openid"]))["-"]
    assert client.post("/mcp").headers["WWW-Authenticate"].endswith(', scope="api://desk/use openid"')


def test_a_new_key_is_followed_and_a_withdrawn_one_dropped(office, issuer, me):
    ask = me()
    assert [ask(issuer.token(key)).status_code for key in ("rsa", "ec", "ec")] == [200, 401, 401]
    issuer.published, office.skipped = ["rsa", "ec"], oidc.MIN_FETCH_INTERVAL
    assert (ask(issuer.token("ec")).status_code, issuer.fetches) == (200, 2)
    issuer.published, office.skipped = ["ec"], oidc.FRESH_SECONDS + 2
    assert [ask(issuer.token(key)).status_code for key in ("rsa", "ec")] == [401, 200]


def test_an_issuer_that_is_away_is_trusted_only_for_a_while(office, issuer, me):
    ask = me()
    ask(issuer.token())
    issuer.is_up, office.skipped = False, oidc.FRESH_SECONDS + 1
    assert ask(issuer.token()).status_code == 200
    office.skipped = oidc.STALE_SECONDS + 1
    assert ask(issuer.token()).status_code == 503


def test_claims_give_the_name_tenant_and_rights(issuer, me, tmp_path):
    (tmp_path / "keys.toml").write_text(ROLES)
    ask = me(read_roles(tmp_path / "keys.toml"))
    bob = {"realm": {"roles": ["staff", "finance"]}, "scope": "read decide", "email": "bob@acme", "org": "acme"}
    assert ask(issuer.token(**bob)).json().items() >= {"name": "bob@acme", "tenant": "acme"}.items()
    assert [ask(issuer.token(**bob | {"scope": s})).json()["approve"] for s in ("decide", "decided")] == [
        ["refund"],
        False,
    ]
    for change in {"org": None}, {"org": ""}, {"org": ["a", "b"]}, {"email_verified": False}, {"realm": "finance"}:
        assert ask(issuer.token(**bob | change)).status_code == 403, change


@pytest.mark.slow
def test_the_command_takes_tokens_and_tells_mcp_clients_where_to_get_them(issuer, tmp_path):
    with Server(tmp_path, "--oidc-issuer", issuer.url, "--oidc-audience", AUDIENCE, keys=ROLES) as server:
        client = server.client()
        metadata = client.post("/mcp").headers["WWW-Authenticate"].split('"')[1]
        expected = {
            "resource": f"{server.url}/mcp",
            "authorization_servers": [issuer.url],
            "scopes_supported": ["decide"],
        }
        assert client.get(metadata).json().items() >= expected.items()
        client.headers["Authorization"] = f"Bearer {issuer.token(realm={'roles': ['staff']}, org='acme')}"
        assert client.execute("pay", memo="x").status_code == 403
        key = client.execute("refund", memo="token").json()["key"]
        server.client("admin").post(f"/v1/calls/{key}/approve")
        assert "for acme" in client.call_when(key, "done")["result"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[staff]\ntenant_claim = "org"', "needs claims"),
        ('[staff]\nclaims = {}\nsecret = "s"', "no option 'secret'"),
        ('[staff]\nclaims = { groups = ["a", "b"] }', "one value for each"),
        ('[staff]\nclaims = {}\ntenant = "a"\ntenant_claim = "org"', "not both"),
    ],
)
def test_a_mistake_in_a_role_is_named(tmp_path, text, message):
    (tmp_path / "keys.toml").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_roles(tmp_path / "keys.toml")


def test_an_issuer_in_the_clear_is_refused():
    with pytest.raises(UsageError, match="https"):
        Oidc("http://login.example", AUDIENCE)
