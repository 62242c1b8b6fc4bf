"""Decorators that were written with no thought of toolrail."""

import os
from functools import singledispatch, wraps

import pytest

from tests.schema.support import parameters, run
from toolrail import DefinitionError, tool


def only_positions(function):
    @wraps(function)
    def wrapper(*args):
        return function("db", *args)

    return wrapper


def first(function):
    @wraps(function)
    def wrapper(*args, **kwargs):
        db = "db"
        return function(db, *args, **kwargs)

    return wrapper


def by_keyword(function):
    @wraps(function)
    async def wrapper(*args, **kwargs):
        return function(*args, db="db", **kwargs)

    return wrapper


def by_assignment(function):
    @wraps(function)
    def wrapper(**kwargs):
        kwargs["db"] = "db"
        return function(**kwargs)

    return wrapper


def looked_up(function):
    @wraps(function)
    def wrapper(*args, **kwargs):
        db = {1: "db"}[kwargs["a"]]
        kwargs["a"] = int(kwargs["a"])
        return function(db, *args, **kwargs)

    return wrapper


def renaming(function):
    @wraps(function)
    def wrapper(x, y):
        return function("db", int(x), y)

    return wrapper


@pytest.mark.parametrize("decorator", [only_positions, first, by_keyword, by_assignment, looked_up, renaming])
def test_what_a_decorator_supplies_is_hidden(decorator):
    @decorator
    def add(db, a: int, b: int = 2):
        return db, a + b

    assert list(parameters(add)["properties"]) == ["a", "b"]
    assert run(add, a=1).output == ("db", 3)
    assert run(add, a=1, db="mine").error.type == "validation"


def test_what_a_decorator_only_sometimes_sets_stays_the_models():
    def careful(function):
        @wraps(function)
        def wrapper(**kwargs):
            if os.environ.get("REHEARSAL"):
                kwargs["dry_run"] = True
            if "user" not in kwargs:
                kwargs["user"] = "ann"
            return function(**kwargs) or function(**kwargs, cached=False)

        return wrapper

    @careful
    def f(user: str, dry_run: bool = False, cached: bool = True): ...

    assert list(parameters(f)["properties"]) == ["dry_run", "cached"]


def test_a_decorator_that_cannot_be_followed_fails_at_definition():
    def last(function):
        @wraps(function)
        def wrapper(*args):
            return function(*args, "db")

        return wrapper

    def f(db: str, *, a: int): ...

    for decorator in last, only_positions:
        with pytest.raises(DefinitionError, match="The decorator round f"):
            tool(decorator(f))


def test_a_decorator_that_reads_an_argument_by_position_gets_it_so():
    def audited(function):
        @wraps(function)
        def wrapper(*args, **kwargs):
            return args[1], function(*args, **kwargs)

        return wrapper

    @audited
    def pay(account: str, cents: int = 5, note: str = ""):
        return note

    @singledispatch
    def double(number: int):
        return number * 2

    assert run(pay, account="a", note="n").output == (5, "n")
    assert run(double, number=2).output == 4
