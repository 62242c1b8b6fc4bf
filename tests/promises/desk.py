"""What a scenario works with: one entry, on one store, in front of a `Bank`."""

import re
import time
from contextlib import ExitStack, closing, contextmanager

import pytest
import sqlalchemy as sa

from tests.promises.bank import Bank
from toolrail import Journal, UsageError


class Desk:
    def __init__(self, entry_class, url, request):
        self.bank, self.url, self.request = Bank(), url, request
        self.jobs, self.objections, self.exits = [], [], ExitStack()
        self._entry_class = entry_class

    def open(self, policies, **options):
        """Offer the tools that `policies` names, each with those options of `tool`. `options` are the executor's."""
        self.entry = self._entry_class(self, policies, options)

    def ask(self, *turns, caller="ann", after=None, **who):
        """Have the model send these turns, each a list of calls, until it is done or a call waits. Returns the `Job`.

        `who` may have `tenant`, `deps` and `allowed_tools`. With `after`, it continues that job's conversation.
        """
        job = self.entry.Job(self.entry, turns, {"caller": caller, **who}, after)
        self.jobs.append(job)
        job.start()
        return job

    def ask_alone(self, *turns):
        """Send one message, the same each time, with neither a conversation nor a history."""
        job = self.entry.Job(self.entry, turns, {"caller": "ann"}, None)
        job.is_alone, self.jobs[:] = True, [job]
        job.start()
        return job

    @property
    def executor(self):
        return self.entry.executor

    def connect(self):
        """Open the store as one more process would. In memory there is nothing to open."""
        return self.url and self.exits.enter_context(closing(Journal(self.url)))

    def let_pass(self, seconds):
        now = time.time
        self.request.getfixturevalue("monkeypatch").setattr(time, "time", lambda: now() + seconds)

    def stored(self):
        """Return every row of the journal, as text."""
        if not self.url:
            return ""
        with connection_to(self.url) as connection:
            tables = sa.inspect(connection).get_table_names()
            return repr(
                [tuple(row) for table in tables for row in connection.exec_driver_sql(f"SELECT * FROM {table}")]
            )

    @contextmanager
    def expect_refusal(self, naming):
        """Check that a scenario stops with nothing paid, and that somebody is told why in words that match `naming`."""
        with pytest.raises((UsageError, AssertionError)) as stop:
            yield
        assert [name for name, _ in self.bank.effects if name != "ship"] == []
        said = [str(stop.value)] if isinstance(stop.value, UsageError) else []
        said += self.objections + [text for job in self.jobs for text in job.told.values()]
        assert re.search(naming, "\n".join(said)), said


def connection_to(url):
    return sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:", 1), poolclass=sa.NullPool).begin()
