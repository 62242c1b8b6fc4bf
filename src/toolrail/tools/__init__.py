"""This package defines tools, keeps them by name, and says what a model is told of them."""
