"""Stored runs and calls, on SQLite or PostgreSQL."""
