"""`run_script`: the model writes one script that calls the other tools. It needs the extra `scripts`."""

from toolrail.utils.extras import needs_extra

with needs_extra("scripts"):
    from toolrail.scripts.tool import run_script

__all__ = ["run_script"]
