"""`toolrail serve` as a real process on a free loopback port."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx2

from tests.support import eventually

DESK = str(Path(__file__).with_name("desk.py"))
KEYS = """
[ann]
secret = "ann-key"
deps = { tenant = "acme" }

[bob]
secret = "bob-key"
tools = ["add", "refund"]

[boss]
secret = "boss-key"
tools = []
approve = ["refund"]

[slow]
secret = "slow-key"
rate_limit = "3/hour"
"""


def command(*arguments):
    return [sys.executable, "-m", "toolrail", "serve", *arguments]


def environment(**variables):
    return {name: value for name, value in os.environ.items() if not name.startswith("TOOLRAIL_")} | variables


def events_of(response):
    return (json.loads(line.removeprefix("data: ")) for line in response.iter_lines() if line.startswith("data: "))


class Client(httpx2.Client):
    def execute(self, name, key=None, **arguments):
        headers = {"Idempotency-Key": key} if key else {}
        return self.post("/v1/tools/execute", json={"name": name, "arguments": arguments}, headers=headers)

    def chat(self, message, **fields):
        return self.post("/v1/chat", json={"message": message, **fields})

    def start_chat(self, message):
        """The run's id. The client then hangs up."""
        with self.stream("POST", "/v1/chat", json={"message": message, "stream": True}) as response:
            return next(events_of(response))["run_id"]

    def run_when(self, run_id, status):
        return eventually(lambda: (run := self.get(f"/v1/runs/{run_id}").json())["status"] == status and run)

    def call_when(self, key, state):
        return eventually(lambda: (call := self.get(f"/v1/calls/{key}").json())["state"] == state and call)


class Server:
    """Servers in one folder share its journal and its effects."""

    banner_lines = 4

    def __init__(self, folder, *options, target=DESK, keys=KEYS, port="0", **variables):
        self.folder, self._clients = folder, []
        self._log = folder / f"server-{id(self)}.log"
        if keys:
            (folder / "keys.toml").write_text(keys, encoding="utf-8-sig", newline="\r\n")
            options = ["--keys", "keys.toml", *options]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                self.command(target, ["--port", port, *options]),
                cwd=folder,
                env=environment(TOOLRAIL_API_KEY="admin-key", **variables) if keys else environment(**variables),
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def command(self, target, options):
        return command(target, *options)

    def __enter__(self):
        self.banner = "".join(self.process.stdout.readline() for _ in range(self.banner_lines))
        assert self.banner, self._log.read_text()
        self.url = re.search(r"http://\S+", self.banner)[0]
        return self

    def __exit__(self, *_):
        for client in self._clients:
            client.close()
        with self.process:
            self.process.kill()

    def client(self, name=None):
        headers = {"Authorization": f"Bearer {name}-key"} if name else {}
        self._clients.append(Client(base_url=self.url, headers=headers, timeout=30, trust_env=False, verify=False))
        return self._clients[-1]

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.wait(30)

    def count(self, effect):
        effects = self.folder / "effects"
        return effects.read_text().splitlines().count(effect) if effects.exists() else 0

    def release(self, gate):
        (self.folder / gate).touch()

    def log(self):
        return [json.loads(line) for line in self._log.read_text().splitlines()]


class Host(Server):
    """Somebody else's app, with the service mounted in it. `url` ends in the prefix."""

    banner_lines = 1

    def command(self, target, options):
        return [sys.executable, str(Path(__file__).with_name("host.py")), *options]
