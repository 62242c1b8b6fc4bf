"""What a rehearsal gives a script for the result of a write that has not been made.

The script may keep it, index it, add it up and print it. Anything that would decide what happens next raises, and
says so by printing, since the script may catch the exception.
"""

CLASS = "_Unmade"
TEXT = "<unmade\u2063>"
"""How it is written into a string. No script has a reason to spell this itself."""
NEEDED = "<needed\u2063>"
CHECK_TEST = "_require_made"
CHECK_HANDLER = "_unless_unmade"
FORMAT = "_formatted"

_KEEPS = "getitem setitem call add radd sub rsub mul rmul truediv rtruediv floordiv rfloordiv mod pow neg abs round"
_NEEDS = "eq ne lt le gt ge hash iter len contains int float index"

PRELUDE = "\n".join(
    [
        f"class {CLASS}:",
        "    def get(self, *args, **kwargs): return self",
        f"    def need(self, *args): print({NEEDED!r}); raise RuntimeError",
        f"    def __repr__(self): return {TEXT!r}",
        *(f"    __{name}__ = get" for name in _KEEPS.split()),
        *(f"    __{name}__ = need" for name in _NEEDS.split()),
        f"_unmade = {CLASS}()",
        # The sandbox asks no object for its truth, so a script's tests are rewritten to go through this.
        f"def {CHECK_TEST}(value): return value.need() if value is _unmade else value",
        # A handler that caught what the placeholder cannot do would plan calls that the real run never makes.
        f"def {CHECK_HANDLER}(kinds):",
        "    try: raise",
        f"    except BaseException as error: return _unmade.need() if {CLASS!r} in str(error) else kinds",
        # Nor does it ask an object to format itself, as for an amount's two decimals.
        f"def {FORMAT}(make_text):",
        "    try: return make_text()",
        "    except (TypeError, ValueError) as error:",
        f"        if {CLASS!r} not in str(error): raise",
        f"    return {TEXT!r}",
        "_unmade",
    ]
)
"""Defines it in the sandbox, and gives it."""


class ResultNeeded(Exception):
    """A rehearsed script cannot continue without the result of a write."""
