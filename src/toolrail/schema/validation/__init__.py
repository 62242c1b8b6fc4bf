"""Turns the arguments that a model sent into checked values, or into an error that it can act on."""
