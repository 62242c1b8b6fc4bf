"""Where in PostgreSQL a journal's tables are."""

import psycopg
import pytest

from tests.support import call
from toolrail import Journal, ToolExecutor


@pytest.fixture
def url(postgres):
    return postgres.new_database()


def sql(url, statement):
    with psycopg.connect(url) as connection:
        cursor = connection.execute(statement)
        return cursor.description and [value for (value,) in cursor]


def schemas(url):
    return sql(url, "SELECT DISTINCT schemaname FROM pg_tables WHERE tablename LIKE 'toolrail%' ORDER BY 1")


def paid_by(url, output):
    """Pay under one key, and give the output that the journal has for it."""
    return ToolExecutor({"pay": lambda: output}, journal=url).execute(call("pay"), key="k").output


def test_a_new_postgresql_journal_has_a_schema_of_its_own(url):
    assert [paid_by(url, output) for output in (1, 2)] == [1, 1]
    assert schemas(url) == ["toolrail"]


def test_the_postgresql_url_may_name_another(url):
    sql(url, 'CREATE SCHEMA "Other"')
    assert [paid_by(url, 1), paid_by(f'{url}?options=-csearch_path="Other"', 2), paid_by(url, 3)] == [1, 2, 1]
    assert schemas(url) == ["Other", "toolrail"]


def test_an_existing_postgresql_journal_stays_where_it_is(url):
    assert [paid_by(f"{url}?options=-csearch_path=public", 1), paid_by(url, 2)] == [1, 1]
    assert schemas(url) == ["public"]


@pytest.mark.parametrize("granted", ["public", "toolrail"])
def test_a_postgresql_role_that_may_not_create_a_schema_uses_the_one_that_it_is_given(url, granted):
    role = f"limited_to_{granted}"
    sql(
        url, f"CREATE ROLE {role} LOGIN; CREATE SCHEMA IF NOT EXISTS {granted}; GRANT ALL ON SCHEMA {granted} TO {role}"
    )
    Journal(url.replace("postgres@", f"{role}@")).check()
    assert schemas(url) == [granted]
