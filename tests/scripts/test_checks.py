"""What is sure to fail is refused before the first write, and nothing else is."""

import pytest

from tests.scripts.market import Market
from tests.scripts.shop import script
from toolrail import Tool, ToolExecutor
from toolrail.scripts import run_script
from toolrail.scripts.sandbox import checks
from toolrail.scripts.sandbox import process as sandbox

OPENING = "send_email(to='a', subject='b', body='c')\norder = list_orders()[0]\n"


def run(code, *tools):
    market = Market()
    return ToolExecutor([*market.tools, *tools, run_script]).execute(script(OPENING + code)), market.writes


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("import uuid", "No module named 'uuid'"),
        ("def f():\n from datetime import UTC", "cannot import name 'UTC'"),
        ("import datetime as dt\ndt.datetime.utcnow()", "utcnow"),
        ("import functools\nfunctools.cmp_to_key", "cmp_to_key"),
        ("order['promised'].isocalendar()", "uses isocalendar"),
        ("callable(len)", "'callable'"),
        ("try: 1\nexcept IOError: pass", "'IOError'"),
        ("class Stop(Exception): pass", "subclassing 'Exception'"),
        ("def f():\n yield 1", "Return a list"),
        ("class Cart:\n def __bool__(self): return False", "defines __bool__"),
        ("class Cart:\n def __len__(self): return 0", "defines __len__"),
        ("count += 1", "`count` used when not defined"),
        ("{'totl': order['totl']}", 'did you mean "total"'),
        ("for o in list_orders():\n try: o['lines'][0]['price']\n except Exception: pass", '"price"'),
        ("order.total", "no attribute `total`"),
        ("order['total'] * 0.1", "`Decimal` and `float"),
        ("order['delivered'] > '2030-01-01'", "`date`"),
        ("order['placed_at'][:10]", "`datetime`"),
        ("refund(order_id=1)", "`amount`"),
        ("refund(order_id=1, amount=1, why='late')", "`why`"),
        ("sorted([1], key=lambda n: get_customer(customer_id=n)['name'])", "from a loop"),
        ("def key(n): return name(n)\ndef name(n): return get_customer(customer_id=n)\nmax([1], key=key)", "a loop"),
        ("import itertools\nall_ = (get_customer(customer_id=n) for n in [1])\nitertools.islice(all_, 1)", "a loop"),
        ("True in (charge_card(customer_id=1, card=c, amount=1) for c in 'ab')", "a loop"),
        ("any((last := n) for n in [1])\nlast", "Write a loop"),
        ("x = " + "1 + " * 900 + "1", "nested too deeply"),
    ],
    ids=range(26),
)
def test_what_is_sure_to_fail_is_refused_before_any_write(code, told):
    result, writes = run(code)
    assert told in result.content
    assert (result.error.type, writes) == ("validation", [])


def test_a_refusal_has_the_scripts_own_line_and_so_has_an_error():
    assert "line 4 would fail" in run("\norder['nothing']")[0].content
    assert "Line 7 raised ZeroDivisionError" in run("x = [\n1,\n]\n# Nothing.\n1 / 0")[0].content


@pytest.mark.parametrize(
    ("code", "output"),
    [
        ("order['days'] = 2\norder['days']", 2),
        ("def mark(o): o['days'] = 2\nmark(order)\norder['days']", 2),
        ("more = {'days': 2}\norder.update(more)\norder['days']", 2),
        ("try: x = order['days']\nexcept KeyError: x = 2\nx", 2),
        ("[order[name[:2]] for name in ['id!']]", [1]),
        ("order['note'].lower()[:4]", "gift"),
        ("order['promised'] = str(order['promised'])\nlen(order['promised'][:4])", 4),
        ("mixed = [1]\nmixed.append('a')\nmixed[1].upper()", "A"),
        ("def places(amount: float) -> str: return amount.adjusted()\nplaces(order['shipping'])", 0),
        ("best = None\nfor o in list_orders():\n if not best or o['id'] > best['id']: best = o\nbest['id']", 12),
        ("try: import uuid\nexcept ImportError: uuid = 1\nuuid", 1),
        ("class Box: pass\nbox = Box()\nbox.size = 3\nbox.size", 3),
        ("def start():\n global count\n count = 1\nstart()\ncount", 1),
        ("list_orders = list_orders()\nlen(list_orders)", 12),
        ("get_customer(customer_id='1')['id']", 1),
        ("stock_levels()['SKU-2']['count']", 3),
        ("from datetime import date\nfor date in ['a']: x = date.upper()\nx", "A"),
        ("type, next, iter, str = 1, 2, 3, 4\n[n for n, _ in zip([type], 'a') if n == 1]", [1]),
        ("counts = {'a': 1, 'b': 2}\nmax(counts, key=counts.get), list(map(str.upper, counts))", ["b", ["A", "B"]]),
        ("counts = {'a': 1}\ndel counts['a']\ncounts", {}),
        ("try: 1 / 0\nexcept Exception as error: name = error.__class__.__name__\nname", "ZeroDivisionError"),
        ("import statistics as s\nr = [order['shipping'], 1, 8]\ns.mean(r), s.stdev(r)", ["4.50", "3.50"]),
        ("next(double for n in [0, 2] if (double := 2 * n))", 4),
        ("people = (get_customer(customer_id=n) for n in (1, 2))\na, b = people\nb['id']", 2),
    ],
    ids=range(24),
)
def test_ordinary_untyped_code_runs(code, output):
    result, _ = run(code)
    assert (result.error, result.output) == (None, output)


def test_arguments_that_python_cannot_name_are_left_to_validation():
    parameters = {"properties": {"from": {"type": "string"}, "reply-to": {"type": "string"}}, "required": ["from"]}
    echo = Tool.from_schema("echo", "", parameters, lambda **given: given, effect="read")
    assert run("echo(**{'from': 'a'})", echo)[0].output == {"from": "a"}


def test_the_methods_that_are_refused_are_still_missing_from_the_sandbox():
    with sandbox.open_checker("") as checker:
        checker.try_out("import datetime")
        values = "''", "1", "{1}", "datetime.date.today()"
        errors = [checker.try_out(f"({value}).{name}()") for value in values for name in checks.MISSING_METHODS]
    assert {type(error) for error in errors} == {AttributeError}


@pytest.mark.slow
def test_a_script_that_the_type_checker_cannot_finish_runs_all_the_same(monkeypatch):
    monkeypatch.setitem(sandbox._LIMITS, "max_feed_duration_secs", 0.5)
    assert run("x = 1\n" + "x = [x, x]\nif x: x = (x, 1)\n" * 200 + "2")[0].output == 2
