"""This package turns a signature into a schema, and a call's arguments back into checked values.

`signatures` reads a function, `dialects` rewrites its schema for a provider, and `validation` checks a call. The
modules beside them read JSON Schema for all three.
"""
