"""The two example applications, each started with its one command and used through its page."""

import html
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager

import httpx2
import pytest
import sqlalchemy as sa

from tests.engines import free_port, is_listening
from tests.support import ROOT, eventually
from toolrail import Journal, ToolExecutor

SHOPS = ["fastapi_shop", "django_shop"]


class Shop:
    def __init__(self, name, folder, url):
        self.name, self.folder, self.url = name, folder, url
        self.environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "src")])}
        for variable in "TOOLRAIL_MODEL", "DATABASE_URL":
            self.environment.pop(variable, None)
        if url:
            self.environment["DATABASE_URL"] = url.replace(":", "+asyncpg:", 1) if name == "fastapi_shop" else url

    def python(self, *arguments):
        return subprocess.Popen([sys.executable, "-m", *arguments], cwd=self.folder, env=self.environment)

    @contextmanager
    def serving(self):
        """Start it, and give a function that logs a user in. At the end it is killed."""
        port = free_port()
        with self.python(f"examples.{self.name}", str(port)) as server, ExitStack() as clients:
            try:
                eventually(lambda: server.poll() is not None or is_listening(port), 90)
                options = {"base_url": f"http://127.0.0.1:{port}", "follow_redirects": True, "timeout": 60}
                yield lambda name: User(clients.enter_context(httpx2.Client(auth=(name, name), **options)), name)
            finally:
                server.kill()

    def sql(self, query):
        url = self.url.replace(":", "+psycopg:", 1) if self.url else f"sqlite:///{self.folder}/{self.name}.db"
        with sa.create_engine(url, poolclass=sa.NullPool).connect() as connection:
            return connection.scalars(sa.text(query)).all()

    @property
    def refunds(self):
        return self.sql(f"SELECT cents FROM {'refunds' if self.name == 'fastapi_shop' else 'django_shop_refund'}")


class User:
    def __init__(self, client, name):
        self.client = client
        if client.get("/").url.path == "/login":
            self.post("/login", username=name, password=name)

    @property
    def page(self):
        return html.unescape(self.client.get("/").raise_for_status().text)

    @property
    def waiting(self):
        return re.findall(r'name="key" value="([^"]+)"', self.page)

    def post(self, path, **form):
        token = self.client.cookies.get("csrftoken", "")
        return self.client.post(path, data=form, headers={"X-CSRFToken": token}).status_code


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request):
    return request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None


@pytest.mark.slow
@pytest.mark.parametrize("name", SHOPS)
def test_a_refund_waits_through_a_restart_for_its_own_manager_and_is_paid_once(name, url, tmp_path):
    shop = Shop(name, tmp_path, url)
    with shop.serving() as log_in:
        assert log_in("ann").post("/ask", prompt="Refund 500 cents on order 1") == 200
    with shop.serving() as log_in:
        ann, bob, cy = map(log_in, ["ann", "bob", "cy"])
        (key,) = bob.waiting
        assert (ann.waiting, cy.waiting, shop.refunds) == ([], [], [])
        assert [user.post("/decide", key=key, answer="approve") for user in (ann, cy, bob, bob)] == [403, 404, 200, 200]
        eventually(lambda: "completed: Refunded 500 cents on order 1." in ann.page)

        cy.post("/ask", prompt="Refund 500 cents on order 2")
        assert "only 100 is left" in cy.page
        bob.post("/ask", prompt="Refund 100 cents on order 1")
        assert bob.post("/decide", key=bob.waiting[0], answer="approve") == 403
        ann.post("/ask", prompt="Refund 100 cents on order 2")  # It is another company's.
        bob.post("/decide", key=bob.waiting[1], answer="approve")
        eventually(lambda: "There is no order 2" in ann.page)
        assert shop.refunds == [500]

    # The application's own migrations have nothing to say about toolrail's tables.
    alembic = "alembic", "-c", str(ROOT / "examples/fastapi_shop/alembic.ini"), "check"
    django = "django", "makemigrations", "--check", "--settings", "examples.django_shop.settings"
    assert shop.python(*(alembic if name == "fastapi_shop" else django)).wait() == 0
    if url:
        assert shop.sql("SELECT DISTINCT schemaname FROM pg_tables WHERE tablename ~ '^toolrail_'") == ["toolrail"]


@pytest.mark.slow
def test_the_guides_line_for_cron_pays_a_refund_that_was_approved_while_no_worker_ran(tmp_path):
    shop = Shop("django_shop", tmp_path, None)
    with shop.serving() as log_in:
        log_in("ann").post("/ask", prompt="Refund 500 cents on order 1")
    with closing(Journal(tmp_path / "django_shop.journal.db")) as journal:
        executor = ToolExecutor([], journal=journal)
        executor.approve(executor.pending()[0], by="bob")
    (command,) = re.findall(r"(?m)^\* \* \* \* \* .* manage.py (.*)$", (ROOT / "docs/django.md").read_text())
    arguments = "django", *shlex.split(command), "--settings", "examples.django_shop.settings"
    passes = [shop.python(*arguments) for _ in range(2)]  # They may overlap.
    assert ([each.wait() for each in passes], shop.refunds) == ([0, 0], [500])


@pytest.mark.parametrize("name", SHOPS)
def test_beside_its_tools_and_its_page_at_most_15_lines_are_for_toolrail(name):
    def lines_for_toolrail(path):
        lines = [line for line in path.read_text().splitlines()[1:] if line]
        return lines if path.name == "assistant.py" else [line for line in lines if re.search("toolrail|agent", line)]

    files = [path for path in (ROOT / "examples" / name).rglob("*.py") if path.name not in ("tools.py", "page.py")]
    assert 0 < sum(len(lines_for_toolrail(path)) for path in files) <= 15


@pytest.mark.parametrize("name", SHOPS)
def test_the_guide_quotes_the_application_as_it_is(name):
    guide = (ROOT / "docs" / f"{name.removesuffix('_shop')}.md").read_text()
    quotes = re.findall(r"(?ms)^<!-- not run: from (\S+) -->\n```python\n(.*?)^```$", guide)
    assert quotes
    for path, code in quotes:
        source = [line.strip() for line in (ROOT / path).read_text().splitlines()]
        assert [line for line in code.splitlines() if line.strip() not in source] == []
