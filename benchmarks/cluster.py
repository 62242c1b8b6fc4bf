"""Real `toolrail serve` and `toolrail worker` processes on loopback, and the bank that counts what they pay."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from secrets import token_hex

import httpx2
import psycopg

from benchmarks import payments
from tests.engines import HOST, free_port

ROOT = Path(__file__).parent.parent


def wait_for(condition, seconds=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Still false after {seconds} seconds: {condition.__qualname__}")
        time.sleep(0.05)
    return value


def events_of(response):
    """The data of each server-sent event."""
    return (json.loads(line.removeprefix("data:")) for line in response.iter_lines() if line.startswith("data:"))


class Bank:
    def __init__(self, url):
        self.url = url
        self._connection = psycopg.connect(url, autocommit=True)
        self._connection.execute(payments.TABLES)

    def close(self):
        self._connection.close()

    def rows(self, query, *values):
        return self._connection.execute(query, values).fetchall()

    def payments(self):
        """How often each order has been paid."""
        return dict(self.rows("SELECT order_id, count(*) FROM payments GROUP BY 1"))

    def begun(self, orders):
        """How many of these orders have reached the bank."""
        return len(self.rows("SELECT DISTINCT order_id FROM attempts WHERE order_id = ANY(%s)", list(orders)))

    def hold(self, order_id, stage):
        """Keep an order's payment at this stage until `release`, so that whoever is to strike it cannot be too late."""
        hold = "INSERT INTO holds VALUES (%s, %s) ON CONFLICT (order_id) DO UPDATE SET stage = excluded.stage"
        self._connection.execute(hold, [order_id, stage])

    def release(self):
        self._connection.execute("DELETE FROM holds")

    def under_way(self, process):
        """The stage of each payment that a process has begun and not ended, by run."""
        return dict(self.rows("SELECT run_id, stage FROM attempts WHERE pid = %s AND stage != 'answered'", process.pid))


class Command(subprocess.Popen):
    def __init__(self, arguments, environment, log):
        self._log = log
        with log.open("wb") as output:
            command = [sys.executable, "-m", "toolrail", *arguments]
            super().__init__(command, cwd=ROOT, env=environment, stdout=output, stderr=subprocess.STDOUT)

    def output(self):
        return self._log.read_text()

    def wait_until(self, condition):
        wait_for(lambda: self.poll() is not None or condition())
        if self.returncode is not None:
            raise RuntimeError(f"{self.args} exited with {self.returncode}:\n{self.output()}")


class Cluster(ExitStack):
    """Starts processes on one target with the same options, and kills those that are left when it is closed."""

    def __init__(self, target, bank, *options):
        super().__init__()
        self._arguments = [target, *options]
        self._key = token_hex()
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("TOOLRAIL", "TEMPORAL"))}
        self._environment = inherited | {"BANK_URL": bank.url, "TOOLRAIL_API_KEY": self._key}
        self._logs = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="toolrail-cluster-")))
        self.processes = []

    def workers(self, count, *options):
        workers = [self._start("worker", *options) for _ in range(count)]
        for worker in workers:
            worker.wait_until(lambda worker=worker: "Connected" in worker.output())
        return workers

    def replicas(self, count, *options):
        """An HTTP client for each. They start together."""
        ports = [free_port() for _ in range(count)]
        processes = [self._start("serve", "--host", HOST, "--port", str(port), *options) for port in ports]
        clients = [self.enter_context(self._client(port)) for port in ports]
        for process, client in zip(processes, clients, strict=True):
            process.wait_until(lambda client=client: is_ready(client))
        return clients

    def _client(self, port):
        return httpx2.Client(
            base_url=f"http://{HOST}:{port}",
            headers={"Authorization": f"Bearer {self._key}"},
            limits=httpx2.Limits(keepalive_expiry=1),  # Let go of an idle connection well before the server does.
            timeout=60,
            trust_env=False,
        )

    def _start(self, command, *options):
        log = self._logs / f"{len(self.processes)}.log"
        process = Command([command, *self._arguments, *options], self._environment, log)
        self.processes.append(process)
        self.callback(process.wait)
        self.callback(process.kill)
        return process


def is_ready(replica):
    try:
        return replica.get("/ready").is_success
    except httpx2.TransportError:
        return False
