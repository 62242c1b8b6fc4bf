"""toolrail's own schema in PostgreSQL. A tool such as Alembic offers to drop any table that it finds in another."""

SCHEMA = "toolrail"

LOCK_DEFINITIONS = f"SELECT pg_advisory_xact_lock({int.from_bytes(b'toolrail')})"
"""It makes processes that start together create or migrate tables one at a time."""

MAY_USE_SCHEMA = f"""
    SELECT COALESCE(
        (SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = '{SCHEMA}'),
        has_database_privilege(current_database(), 'CREATE')
    )
"""

# `IF NOT EXISTS` would need the right to create a schema even where somebody has made this one.
CREATE_SCHEMA = f"""
    DO $$ BEGIN
        IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{SCHEMA}') THEN CREATE SCHEMA {SCHEMA}; END IF;
    END $$
"""
