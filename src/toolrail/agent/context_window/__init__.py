"""Asking the model for a turn, with as much of the history as its context window holds."""
