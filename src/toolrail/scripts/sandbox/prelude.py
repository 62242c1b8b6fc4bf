"""The Python that runs in the sandbox before each script. `rewriting` makes the script call it.

It has three parts. Monty runs a generator, `zip` and `enumerate` to their ends at once, and cannot call a tool from
inside a builtin, so `any(charge(card=c) for c in cards)` would charge every card: the first part has lazy ones. The
second is the placeholder, which a rehearsal gives a script for the result of a write that has not been made. The third
stands for a secret that a result has only as a mask.
"""

from toolrail.scripts.limits import ScriptStopped
from toolrail.utils.sensitive import MASK

UNMADE = "_Unmade"
"""The placeholder's class."""
UNMADE_TEXT = "<unmade\u2063>"
"""How the placeholder is written into a string. No script has a reason to spell this itself."""
NEEDED = "<needed\u2063>"
"""The placeholder prints this when the script tries to decide by it, since the script may catch an exception."""
SECRET = "_Secret"
NO_SECRETS = (
    "A script is not given secrets, nor an output that was lost, so it cannot use a masked value. "
    "Have one tool do both steps."
)

# A script shares these globals, and may well have a variable called `next` or `type`.
_ALIASES = """
_bool, _format, _isinstance, _iter, _next, _reversed = bool, format, isinstance, iter, next, reversed
_len, _str, _sum, _tuple, _type = len, str, sum, tuple, type
"""

# Only a `for` can wait for a tool in the middle of an iterator, so these take each item with one.
_ITERATORS = """
class _Lazy:
    def __iter__(self): return self

class _Generator(_Lazy):
    def __init__(self, expand, items):
        self.expand, self.items, self.ready = expand, _iter(items), ()
    def __next__(self):
        try:
            while True:
                for value in self.ready: return value
                for item in self.items:
                    self.ready = _iter(self.expand(item))
                    break
                else: break
        except BaseException as error:
            self.items = self.ready = ()
            if _isinstance(error, StopIteration): raise RuntimeError("generator raised StopIteration")
            raise
        raise StopIteration

def _flattened(generators): return _Generator(lambda generator: generator, generators)

class _Zip(_Lazy):
    def __init__(self, iterables, strict=False):
        self.iterators, self.strict = [_iter(each) for each in iterables], strict
    def __next__(self):
        row, ended = [], not self.iterators
        for iterator in self.iterators:
            for item in iterator:
                row.append(item)
                break
            else: ended = True
            if ended and not self.strict: break
            if ended and row: raise ValueError("zip() arguments differ in length")
        if ended: raise StopIteration
        return _tuple(row)

class _Map(_Lazy):
    def __init__(self, function, rows): self.function, self.rows = function, rows
    def __next__(self):
        for row in self.rows: return (_truth if self.function is _bool else self.function)(*row)
        raise StopIteration

class _Filter(_Lazy):
    def __init__(self, test, items): self.test, self.items = _truth if test in (None, _bool) else test, _iter(items)
    def __next__(self):
        for item in self.items:
            if _made(self.test(item)): return item
        raise StopIteration

class _Enumerate(_Lazy):
    def __init__(self, items, start): self.items, self.number = _iter(items), start - 1
    def __next__(self):
        for item in self.items:
            self.number += 1
            return self.number, item
        raise StopIteration

def zip(*iterables, strict=False): return _Zip(iterables, strict)
def map(function, *iterables): return _Map(function, _Zip(iterables))
def filter(test, items): return _Filter(test, items)
def enumerate(iterable, start=0): return _Enumerate(iterable, start)
def reversed(items): return _iter(_reversed(items))

def next(iterator, *default):
    if not _isinstance(iterator, _Lazy): return _next(iterator, *default)
    for item in iterator: return item
    if default: return default[0]
    raise StopIteration

def any(items):
    for item in items:
        if _made(item): return True
    return False

def all(items):
    for item in items:
        if not _made(item): return False
    return True

def sum(items, start=0):
    if not _isinstance(items, _Lazy): return _sum(items, start)
    for item in items: start = start + item
    return start

def _extend(target, items):
    if not _isinstance(items, _Lazy): return target.extend(items)
    for item in items: target.append(item)

def _statistic(name, function, items):
    items = [item for item in items]
    if "Decimal" not in [_type(item).__name__ for item in items]: return function(items)
    mean = _sum(items) / _len(items)
    if name == "mean": return mean
    variance = _sum([(item - mean) ** 2 for item in items]) / (_len(items) - (name in ("stdev", "variance")))
    return variance.sqrt() if name.endswith("stdev") else variance

def _drained(items): return [item for item in items] if _isinstance(items, _Lazy) else items

def _first(count, items): return [item for _, item in _Zip([range(count), items])]

def _argument(value):
    is_view = _type(value).__name__ in ("range", "dict_keys", "dict_values", "dict_items", "list_iterator")
    return [item for item in value] if is_view else _drained(value)
"""


def _methods(body: str, names: str) -> str:
    return "\n".join(f"    __{name}__ = {body}" for name in names.split())


_KEEPS = "getitem setitem call add radd sub rsub mul rmul truediv rtruediv floordiv rfloordiv mod pow neg abs round"
_NEEDS = "eq ne lt le gt ge hash iter len contains int float index"

# A script may keep the placeholder, index it, add it up and print it. Whatever would decide what happens next raises.
_PLACEHOLDER = f"""
class {UNMADE}:
    def get(self, *args, **kwargs): return self
    def need(self, *args): _print({NEEDED!r}); raise RuntimeError
    def __repr__(self): return {UNMADE_TEXT!r}
{_methods("get", _KEEPS)}
{_methods("need", _NEEDS)}

_unmade, _print = {UNMADE}(), print

def _made(value):
    is_unmade = value is _unmade or (_type(value) is _str and {UNMADE_TEXT[-2:]!r} in value)
    return _unmade.need() if is_unmade else value

def _truth(value): return _bool(_made(value))

def _formatted(value, spec): return {UNMADE_TEXT!r} if value is _unmade else _format(value, spec)

def _strptime(kind, text, pattern):
    # Monty takes "24" for a year of four digits.
    moment = kind.strptime(text, pattern)
    if "%Y" in pattern and _str(moment.year).zfill(4) not in text:
        raise ValueError("time data '" + text + "' does not match format '" + pattern + "'")
    return moment

def _unless_unmade(kinds):
    # A handler that caught what the placeholder cannot do would plan calls that the real run never makes.
    try: raise
    except BaseException as error: return _unmade.need() if {UNMADE!r} in _str(error) else kinds
"""

_SECRET = f"""
class {SECRET}:
    def refuse(self, *args): raise PermissionError({NO_SECRETS!r})
    def __repr__(self): return {MASK!r}
{_methods("refuse", "str eq ne hash len iter contains getitem add radd")}

_secret = {SECRET}()
"""

PRELUDE = f"{_ALIASES}{_ITERATORS}{_PLACEHOLDER}{_SECRET}_unmade, _secret"
"""Its value is the two stand-ins, which the host needs in order to hand them to a script."""


class ResultNeeded(ScriptStopped):
    """A rehearsed script cannot continue without the result of a write. The text is for one that only pretends so."""

    def __init__(self) -> None:
        super().__init__("The script uses a name or a text that the sandbox keeps for itself.")
