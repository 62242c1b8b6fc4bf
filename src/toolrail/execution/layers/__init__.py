"""The layers of the pipeline. Each has a `wrap(inner, tool)`, which returns `inner` if the tool does not use it."""
