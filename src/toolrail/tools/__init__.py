"""Tools: their definition, their registry, and what a model is told of them."""
