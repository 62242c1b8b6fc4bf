"""The service's entries. People answer through its routes too."""

from types import SimpleNamespace
from typing import ClassVar
from urllib.parse import quote

from tests.promises.entries.agents import TRANSCRIPT, AgentJob, Model
from tests.promises.entries.base import OUTAGE, ClientJob, Entry, Job, request_of
from tests.promises.entries.direct import ALONE, ONE_CALL
from tests.promises.needs import Need, NoSense
from tests.support import eventually
from toolrail import Agent

HAS_CALLER = {Need.ANONYMITY: NoSense("Every request to the service has a caller.")}


class ServiceJob(Job):
    def approve(self, request=None, *, by="bob", **more):
        self._answer(request or self.request, "approve", by, more or None)

    def deny(self, reason):
        self._answer(self.request, "deny", "bob", {"reason": reason})

    def fetch(self, method, path, body=None, **headers):
        """Make a request as the job's caller."""
        who = self.who
        rights = {"tenant": who.get("tenant"), "deps": who.get("deps"), "tools": who.get("allowed_tools")}
        return self.entry.fetch(method, path, body, headers, who["caller"], **rights)

    def _answer(self, request, verb, by, body):
        path = f"/v1/calls/{quote(request.key, safe='')}/{verb}"
        self.fetch("GET", "/v1/me")  # The service acts for a caller with the rights of their latest request.
        answer = self.entry.fetch("POST", path, body, {}, by, tenant=self.who.get("tenant"), approve=True)
        assert answer.status_code < 500
        if answer.is_error:
            self.entry.desk.objections.append(answer.json()["detail"])
        self.resume(request)


class Service(Entry):
    needs_journal = NoSense("The service always has a journal.")

    def __init__(self, desk, policies, options):
        from fastapi.testclient import TestClient

        from toolrail.service import create_app

        super().__init__(desk, policies, options)
        app = create_app(Agent(Model(desk), self.executor), authenticate=lambda request: self._signed_in)
        self._client = desk.exits.enter_context(TestClient(app))

    def fetch(self, method, path, body, headers, name, **rights):
        from toolrail.service import Caller

        self._signed_in = Caller(name, **rights)
        return self._client.request(method, path, json=body, headers=headers)


class HttpCall(Service):
    title = "HTTP: a call"
    lacks: ClassVar = ALONE | ONE_CALL | HAS_CALLER

    class Job(ServiceJob, ClientJob):
        def send(self, calls, key):
            body = {"name": calls[0].name, "arguments": calls[0].arguments}
            answer = self.fetch("POST", "/v1/tools/execute", body, **{"Idempotency-Key": key})
            return answer.text, [SimpleNamespace(**each) for each in answer.json().get("pending", ())]


class HttpChat(Service):
    title = "HTTP: a chat"
    is_slow = True  # Each cell builds an application, and its routes.
    lacks: ClassVar = TRANSCRIPT | HAS_CALLER

    class Job(ServiceJob, AgentJob):
        def start(self):
            answer = self.fetch("POST", "/v1/chat", {"message": self.prompt, "conversation": self.conversation})
            assert answer.is_success or OUTAGE in self.turns, answer.text
            self._run_id = answer.json()["run_id"]
            self._take(answer.json())

        def resume(self, request):
            """Wait until the service, which resumes the run by itself, has got as far as it can."""
            self._take(eventually(self._at_rest))

        def _at_rest(self):
            run = self.fetch("GET", f"/v1/runs/{self._run_id}").json()
            executor = self.entry.executor
            # A call that was approved keeps its key if it then waits for its outcome.
            waits = {(pending.key, pending.waits_for) for pending in executor.pending()}
            are_open = [
                executor.disabled() if each["waits_for"] == "switch" else (each["key"], each["waits_for"]) in waits
                for each in run["pending"]
            ]
            is_open = bool(are_open) and all(are_open)
            return run if run["status"] in ("completed", "failed") or (run["status"] == "paused" and is_open) else None

        def _take(self, run):
            self.waiting = [request_of(SimpleNamespace(**each)) for each in run.get("pending", ())]
