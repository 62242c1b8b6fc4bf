from typing import Annotated

import pytest
from pydantic import Field

from toolrail import FuncInfo


def texts(function):
    return {
        name: node.get("description") for name, node in FuncInfo.from_func(function).parameters["properties"].items()
    }


DOCSTRINGS = {
    "google": """Forecast.

    Args:
        city (str): Name of
            the city.
        days: How many.

    Returns:
        str: The sky.

    Never guess.
    """,
    "no blank lines": """Forecast.
    Args:
        city: Name of the city.
        days: How many.
    Returns: The sky.

    Never guess.""",
    "no indentation": """Forecast.

    Parameters:
    city - Name of
    the city.
    days (int, optional): How many.
    gone (int): No longer a parameter.

    Returns:
    The sky.

    Never guess.
    """,
    "bullets": """Forecast. Never guess.

    **Arguments:**
    - `city`: Name of the city.
    * days: How many.

    Returns:
        The sky.
    """,
    "numpy": """Forecast.

    Parameters
    ----------
    city : str
        Name of the city.
    days: int, optional
        How many.

    Returns
    -------
    str
        The sky.

    Notes
    -----
    Never guess.
    """,
    "sphinx": """Forecast.

    :param str city: Name of
        the city.
    :param days: How many.
    :type days: int
    :returns: The sky.
    :rtype: str

    Never guess.
    """,
    "title first": """Args:
        city: Name of the city.
        days: How many.
    Returns:
        The sky.
    Note:
        Forecast. Never guess.
    """,
}


@pytest.mark.parametrize("docstring", DOCSTRINGS.values(), ids=DOCSTRINGS)
def test_docstrings(docstring):
    def forecast(city: str, days: int = 1) -> str: ...

    forecast.__doc__ = docstring
    description = FuncInfo.from_func(forecast).description
    assert texts(forecast) == {"city": "Name of the city.", "days": "How many."}
    assert "Forecast." in description
    assert description.endswith("Never guess. Return type: string (The sky.)")
    assert "How many" not in description
    assert "No longer" not in description


def test_comments():
    # fmt: off
    def f(
        # Above, on
        # two lines
        a: int,
        b: str = "# not a comment",  # Beside,
                                     # and below it
        c: int = 1,  # noqa: RUF100
        d: int = 1,  # Kept  # type: ignore[misc]
        e: dict[
            str,  # Inside
            int,
        ] | None = None,
        g: int = 1):  # Last
        # In the body
        pass
    # fmt: on

    assert texts(f) == {
        "a": "Above, on two lines",
        "b": "Beside, and below it",
        "c": None,
        "d": "Kept",
        "e": None,
        "g": "Last",
    }
    assert FuncInfo.from_func(f).description == ""


def test_the_annotation_comes_before_the_docstring_and_that_before_a_comment():
    def f(
        a: Annotated[int, "annotated"],  # comment
        b: Annotated[int, Field(description="field")],
        c: int,  # comment
    ):
        """Args:
        a: docstring
        b: docstring
        c: docstring
        """

    assert texts(f) == {"a": "annotated", "b": "field", "c": "docstring"}


def test_caveats_and_addresses_among_the_parameters_are_kept():
    def refund(cents: int):
        """Refund an order.

        Args:
            cents: How much. See
            https://example.com/limits
            important: never refund more than 100
                without asking.
        """

    info = FuncInfo.from_func(refund)
    assert info.description.split() == "Refund an order. important: never refund more than 100 without asking.".split()  # noqa: SIM905
    assert info.parameters["properties"]["cents"]["description"] == "How much. See https://example.com/limits"


def test_a_parameter_that_is_commented_out_describes_nothing():
    def refund(
        # Skip the checks
        # force: bool = False,
        order: int,
        # reason: str,  # Why
        # unit: cents
        amount: int,
        # note: by card, or in cash,
        # as it was paid
        way: str,
    ): ...

    found = [node.get("description") for node in FuncInfo.from_func(refund).parameters["properties"].values()]
    assert found == [None, "unit: cents", "note: by card, or in cash, as it was paid"]
