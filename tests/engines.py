"""Private PostgreSQL, PgBouncer, Redis and Temporal servers, each on a free loopback port with a temporary folder.

Each is a context manager. `stop()` and `start()` stage an outage: the server comes back at the same address.
"""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

HOST = "127.0.0.1"
START_SECONDS = 60

# The system hands out higher ports, to anybody and at any moment. Of these lower ones, each process has its own.
_FIRST_PORT = 10_000 + os.getpid() % 200 * 100
_ports = itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + 100))


def require_engines():
    """Skip the calling test or fixture unless the servers were asked for. If they were, a missing one is a failure."""
    if os.environ.get("TOOLRAIL_TEST_REQUIRE_ALL") != "1":
        pytest.skip("starts PostgreSQL, Redis or Temporal: install them and set TOOLRAIL_TEST_REQUIRE_ALL=1")


@pytest.fixture(scope="module")
def postgres():
    """A server for one module's tests. Deleting the whole suite's databases at once would time a test out."""
    require_engines()
    with Postgres() as server:
        yield server


def free_port():
    """Give a port that stays free while a server takes its time to start on it, or to start again."""
    for port in itertools.islice(_ports, 100):
        with suppress(OSError), socket.create_server((HOST, port)):
            return port
    raise OSError(f"The 100 ports from {_FIRST_PORT} are all in use.")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def program(name, source, *folders):
    found = shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    if found is None:
        raise FileNotFoundError(f"{name} is not on PATH. Install {source}.")
    return found


class Server:
    """A child process that listens on `port`. Subclasses give its `command()`."""

    account = {}  # noqa: RUF012  (the user and group to run as, in subprocess's words)

    def __enter__(self):
        self.port = free_port()
        self.address = f"{HOST}:{self.port}"
        self.folder = Path(tempfile.mkdtemp(prefix=f"toolrail-{type(self).__name__.lower()}-"))
        self.process = None
        try:
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def prepare(self):
        """Set up `folder` before the first start."""

    def is_ready(self):
        return is_listening(self.port)

    def start(self):
        """Start the server, unless it is running, and wait until it answers."""
        if self.process is not None:
            return
        log = self.folder / "server.log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                self.command(), cwd=self.folder, stdout=output, stderr=subprocess.STDOUT, **self.account
            )
        deadline = time.monotonic() + START_SECONDS
        while not self.is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{type(self).__name__} did not start:\n{log.read_text()}")
            time.sleep(0.05)

    def stop(self, how=signal.SIGINT):
        """Stop the server, if it is running, dropping its connections."""
        if self.process is not None:
            self.process.send_signal(how)
            self.process.wait()
            self.process = None


class Postgres(Server):
    """PostgreSQL with its default, durable settings. `stop(signal.SIGQUIT)` is a crash, with recovery on start."""

    def __init__(self):
        self._numbers = itertools.count(1)
        self._folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            self.account = {"user": "postgres", "group": "postgres", "extra_groups": []}

    def __exit__(self, *_):
        self.stop(signal.SIGQUIT)  # A clean stop would first write to the disk all that is about to be deleted.
        super().__exit__()

    @property
    def url(self):
        return self._url_of("postgres")

    def new_database(self):
        """Create an empty database and return its URL."""
        return self._url_of(self._create("database"))

    def new_schema(self):
        """Create an empty schema, which is quicker and much smaller than a database, and return a URL that names it."""
        return f"{self.url}?options=-csearch_path={self._create('schema')}"

    def prepare(self):
        initdb = self.program("initdb")
        if self.account:
            shutil.chown(self.folder, self.account["user"])
        options = ["--pgdata=data", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        subprocess.run([initdb, *options], cwd=self.folder, check=True, stdout=subprocess.DEVNULL, **self.account)

    def command(self):
        return [self.program("postgres"), "-D", "data", "-h", HOST, "-p", str(self.port), "-k", "", "-N", "300"]

    def is_ready(self):
        return subprocess.run([self.program("pg_isready"), "--quiet", "--dbname", self.url]).returncode == 0

    def program(self, name):
        return program(name, "Debian's postgresql", *self._folders)

    def _create(self, kind):
        import psycopg

        name = f"{kind}_{next(self._numbers)}"
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute(f"CREATE {kind} {name}")
        return name

    def _url_of(self, database):
        return f"postgresql://postgres@{self.address}/{database}"


class PgBouncer(Server):
    """A pooler in transaction mode, with two connections to each database of `postgres`."""

    def __init__(self, postgres):
        self._postgres, self.account = postgres, postgres.account

    def in_front_of(self, url):
        return url.replace(self._postgres.address, self.address)

    def prepare(self):
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={HOST} port={self._postgres.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = {HOST}\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
        )
        if self.account:
            shutil.chown(self.folder, self.account["user"])

    def command(self):
        return [program("pgbouncer", "Debian's pgbouncer", "/usr/sbin"), "pgbouncer.ini"]

    def stop(self, how=signal.SIGKILL):
        """Asked politely, it waits for its clients."""
        super().stop(how)


class Redis(Server):
    """Redis that saves nothing, so a restart forgets every count."""

    def __init__(self, *options):
        self._options = options

    @property
    def url(self):
        return f"redis://{self.address}"

    def command(self):
        redis = program("redis-server", "Debian's redis-server")
        return [redis, "--bind", HOST, "--port", str(self.port), "--save", "", *self._options]


class Sentinel(Server):
    """A Redis Sentinel that watches `primary`, and promotes its replica half a second after it has gone."""

    def __init__(self, primary):
        self._primary = primary

    @property
    def url(self):
        return f"redis+sentinel://{self.address}/limits"

    def prepare(self):
        (self.folder / "sentinel.conf").write_text(
            f"bind {HOST}\nport {self.port}\nsentinel monitor limits {HOST} {self._primary.port} 1\n"
            "sentinel down-after-milliseconds limits 500\nsentinel failover-timeout limits 2000\n"
        )

    def command(self):
        return [program("redis-server", "Debian's redis-server"), "sentinel.conf", "--sentinel"]


class Temporal(Server):
    """Temporal's development server. Its workflows are in a file, so they survive a restart."""

    def __init__(self, *options):
        quick_writes = "--sqlite-pragma=journal_mode=WAL", "--sqlite-pragma=synchronous=OFF"
        self._options = "--headless", "--db-filename=db", *quick_writes, *options

    def command(self):
        return self._cli("server", "start-dev", "--ip", HOST, f"--port={self.port}", *self._options)

    def is_ready(self):
        check = self._cli("workflow", "count", "--address", self.address)
        return is_listening(self.port) and subprocess.run(check, capture_output=True).returncode == 0

    def stop(self, how=signal.SIGKILL):
        """Asked politely, it waits for its workers' long polls."""
        super().stop(how)

    def _cli(self, *arguments):
        return [program("temporal", "conda-forge's temporalio-cli"), *arguments]
