"""Signing in, against an authorisation server on loopback."""

import threading
import webbrowser
from base64 import b64decode, urlsafe_b64encode
from hashlib import sha256
from secrets import token_hex
from urllib.parse import parse_qsl, urlencode

import httpx2
import pytest
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse

from tests.integrations.mcp.serving import endpoint, running
from tests.support import call, eventually
from toolrail import ToolError, ToolExecutor, UsageError, tool
from toolrail.integrations.mcp import from_mcp


class Site:
    """An MCP server at /mcp, and the authorisation server that guards it. A refresh token works once."""

    def __init__(self):
        self.access, self.refresh, self.challenges, self.grants, self.paid = set(), set(), {}, [], []
        self.consents = True
        self._mcp = endpoint(ToolExecutor([tool(name="pay")(lambda: self.paid.append(1) or "paid")]))

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        if request.url.path != "/mcp":
            app = await self._answer(request, str(request.base_url).rstrip("/"))
        elif request.headers.get("authorization", "").removeprefix("Bearer ") in self.access:
            app = self._mcp
        else:
            metadata = f"{request.base_url}.well-known/oauth-protected-resource/mcp"
            app = JSONResponse({}, 401, {"WWW-Authenticate": f'Bearer resource_metadata="{metadata}"'})
        await app(scope, receive, send)

    async def _answer(self, request, url):
        query = request.query_params
        match request.url.path:
            case "/.well-known/oauth-protected-resource/mcp":
                return JSONResponse({"resource": f"{url}/mcp", "authorization_servers": [url]})
            case "/.well-known/oauth-authorization-server":
                endpoints = {f"{name}_endpoint": f"{url}/{name}" for name in ("authorization", "token", "registration")}
                supported = {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
                return JSONResponse({"issuer": url, **endpoints, **supported})
            case "/registration":
                return JSONResponse(await request.json() | {"client_id": "registered"}, 201)
            case "/authorization":
                self.challenges[code := token_hex()] = query["code_challenge"]
                verdict = {"code": code} if self.consents else {"error": "access_denied"}
                return RedirectResponse(f"{query['redirect_uri']}?{urlencode({'state': query['state'], **verdict})}")
            case "/token":
                return self._token(dict(parse_qsl((await request.body()).decode())), request.headers)
        return JSONResponse({}, 404)

    def _token(self, form, headers):
        proof = urlsafe_b64encode(sha256(form.get("code_verifier", "").encode()).digest()).decode().rstrip("=")
        client, _, secret = b64decode(headers.get("authorization", "").removeprefix("Basic ")).decode().partition(":")
        is_valid = {
            "authorization_code": self.challenges.pop(form.get("code"), None) == proof,
            "refresh_token": form.get("refresh_token") in self.refresh,
            "client_credentials": form.get("client_secret", secret) == "s3cret",
        }[form["grant_type"]]
        if not is_valid:
            return JSONResponse({"error": "invalid_grant"}, 400)
        self.grants.append((form["grant_type"], form.get("client_id", client)))
        self.access, self.refresh = {access := token_hex()}, {refresh := token_hex()}
        return JSONResponse({"access_token": access, "refresh_token": refresh, "token_type": "Bearer"})


def browse(url):
    httpx2.get(url, follow_redirects=True, trust_env=False)


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLRAIL_OAUTH_DIR", str(tmp_path / "tokens"))
    monkeypatch.setattr(webbrowser, "open", browse)
    with running(site := Site()) as site.issuer:
        site.url = f"{site.issuer}/mcp"
        yield site


def pay(tools, **options):
    return ToolExecutor(tools, **options).execute(call("pay"))


def test_one_sign_in_lasts_through_an_expired_token_and_a_restart(site, tmp_path):
    with from_mcp(site.url, auth="oauth") as tools:
        site.access.clear()
        assert pay(tools).content == "paid"
    with from_mcp({"url": site.url, "oauth": True}) as tools:
        assert pay(tools).content == "paid"
    assert (site.grants, site.paid) == ([("authorization_code", "registered"), ("refresh_token", "registered")], [1, 1])
    assert {path.stat().st_mode & 0o077 for path in tmp_path.glob("tokens/**/*")} == {0}


@pytest.mark.slow
def test_a_call_that_waits_for_a_sign_in_is_refused_and_not_in_doubt(site, monkeypatch):
    with from_mcp(site.url, auth="oauth") as tools:
        is_back = threading.Event()
        monkeypatch.setattr(webbrowser, "open", lambda url: is_back.wait() and browse(url))
        site.access, site.refresh = set(), set()
        error = pay(tools, timeout=10).error  # It gives up two seconds ahead of that.
        assert (error.type, error.outcome_unknown, "sign in" in error.message) == ("permission", False, True)
        is_back.set()
        eventually(lambda: site.access)
        assert (pay(tools).content, site.paid) == ("paid", [1])


def test_a_person_may_decline(site):
    site.consents = False
    with pytest.raises(ToolError, match=r"Signing in .* failed"):
        from_mcp(site.url, auth="oauth")


def test_a_client_that_was_registered_beforehand(site):
    from_mcp({"url": site.url, "oauth": {"clientId": "ours"}}).close()
    assert site.grants == [("authorization_code", "ours")]


def test_a_service_signs_in_with_its_secret_and_no_browser(site, monkeypatch):
    monkeypatch.setenv("SECRET", "s3cret")
    oauth = {"grant": "client_credentials", "clientId": "desk", "clientSecret": "${SECRET}", "issuer": site.issuer}
    with from_mcp({"url": site.url, "oauth": oauth}) as tools:
        assert pay(tools).content == "paid"
    assert site.grants == [("client_credentials", "desk")]


def test_nobody_is_asked_to_sign_in_unless_oauth_is_on(site):
    for source, auth in (site.url, None), ({"url": site.url, "headers": {"authorization": "Bearer old"}}, "oauth"):
        with pytest.raises(ToolError, match="HTTP 401"):
            from_mcp(source, auth=auth)
    assert not site.challenges


def test_the_programs_own_auth_goes_to_one_server_alone(site):
    class Bearer(httpx2.Auth):
        def auth_flow(self, request):
            request.headers["Authorization"] = "Bearer own"
            yield request

    site.access.add("own")
    with from_mcp(site.url, auth=Bearer()) as tools:
        assert pay(tools).content == "paid"
    with pytest.raises(UsageError, match="one remote server"):
        from_mcp({"mcpServers": {name: {"url": site.url} for name in "ab"}}, auth=Bearer())
