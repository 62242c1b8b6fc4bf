"""Runs a script in Monty, so that it means what Python means and reaches nothing but its tools."""
