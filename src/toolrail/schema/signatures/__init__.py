"""Turns a function, a model class or a JSON Schema into a `Signature`: a schema, and the validator for it."""
