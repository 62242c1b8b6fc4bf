"""The tools that an agent adds of its own, and the catalog of all that its model is shown."""
