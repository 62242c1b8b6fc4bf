"""What one script may use. The tool's description and the manual state these."""

MAX_CODE = 100_000
"""Characters of source."""
MAX_SECONDS = 5
"""Of the script's own computing. The time that its calls take does not count."""
MAX_MEGABYTES = 256
MAX_CALLS = 20_000
MAX_OUTPUT = 1_000_000
"""Characters of what it prints, of its result, and of one call's arguments."""
MAX_INPUT = 200_000_000
"""Characters of all the results that it is given."""
MAX_ARGUMENTS = 20_000_000
"""Characters of the arguments of all its calls, and so of its plan."""
MAX_PARALLEL = 16
"""Reads at once."""
MAX_SANDBOXES = 64
"""Scripts at once in a process. Each has a process of its own, and further ones wait."""


class ScriptStopped(Exception):
    """Ends a script, whatever it catches. The text tells the model why."""


class TooLarge(ScriptStopped):
    """Ends a script even in a rehearsal, so that nobody is asked about a plan that cannot be carried out."""
