from __future__ import annotations

import collections
import dataclasses
import datetime
import decimal
import enum
import functools
import json
import sqlite3
from typing import TYPE_CHECKING, Annotated, Literal, TypedDict

import numpy
import pandas
import pydantic
import pytest
from toolsidecar import CallContext

if TYPE_CHECKING:
    from fractions import Fraction


class Size(enum.Enum):
    SMALL = "small"


@dataclasses.dataclass
class Tree:
    size: Size
    children: list[Tree] = dataclasses.field(default_factory=list)


class Address(pydantic.BaseModel):
    zip: str = pydantic.Field(alias="zipCode")

    @pydantic.field_validator("zip")
    @classmethod
    def digits(cls, value):
        assert value.isdigit(), "only digits"
        return value


class Person(pydantic.BaseModel):
    home: Address


def schema_of(sidecar):
    return json.loads(sidecar.session().tools()[0].input_schema_json)


def test_arguments_arrive_as_the_hinted_types(sidecar):
    class Local(TypedDict, total=False):
        day: datetime.date

    seen = []

    @sidecar.tool
    def take(
        tree: Tree,
        /,
        who: Person | None,
        local: Local,
        price: decimal.Decimal,
        pair: tuple[int, str],
        tags: dict[str, set[int]],
        mode: Literal["a", "b"] = "a",
        n: int = pydantic.Field(3, ge=1),
    ):
        seen.extend([tree, who, local, price, pair, tags, mode, n])

    arguments = {
        "tree": {"size": "SMALL", "children": [{"size": "small"}]},
        "who": {"home": {"zip_code": 123}},
        "local": {"day": "2031-03-04"},
        "price": 0.1,
        "pair": ["1", 2],
        "tags": {"a": 1},
    }
    session = sidecar.session()
    assert session.execute("take", arguments).ok
    assert seen == [
        Tree(Size.SMALL, [Tree(Size.SMALL)]),
        Person(home=Address(zipCode="123")),
        {"day": datetime.date(2031, 3, 4)},
        decimal.Decimal("0.1"),
        (1, "2"),
        {"a": {1}},
        "a",
        3,
    ]
    assert "/n: expected at least 1" in session.execute("take", {**arguments, "n": 0}).text
    assert "only digits" in session.execute("take", {**arguments, "who": {"home": {"zipCode": "x"}}}).text
    assert len(seen) == 8


@pytest.mark.parametrize(
    "doc",
    [
        "Look up.\n\nArgs:\n    city (str): Where\n        to look.\n    days: How long.",
        "Look up.\n\nParameters\n----------\ncity : str\n    Where to look.\ndays : int\n    How long.",
        "Look up.\n\n:param str city: Where\n    to look.\n:param days: How long.\n:rtype: str",
    ],
)
def test_descriptions_come_from_the_docstring(sidecar, doc):
    def weather(city: str, days: int = 1, unit: Annotated[str, "Of heat."] = "C"): ...

    weather.__doc__ = doc
    assert sidecar.tool(weather) is weather
    assert sidecar.session().tools()[0].description == "Look up."
    assert schema_of(sidecar) == {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "Where to look."},
            "days": {"type": "integer", "description": "How long.", "default": 1},
            "unit": {"type": "string", "description": "Of heat.", "default": "C"},
        },
        "required": ["city"],
        "additionalProperties": False,
    }


def test_the_model_cannot_replace_what_a_partial_has_bound(sidecar):
    def orders(customer: str, limit: int):
        return Tree(Size.SMALL)

    sidecar.tool(functools.partial(orders, customer="ann"))
    session = sidecar.session()
    assert "unknown key" in session.execute("orders", {"customer": "bob", "limit": 1}).text
    assert session.execute("orders", {"limit": 1}).output == {"size": "small", "children": []}


def test_what_cannot_be_a_tool_is_refused_when_it_is_declared(sidecar):
    def take(stream: functools.partial): ...

    with pytest.raises(TypeError, match="schema="):
        sidecar.tool(take)
    with pytest.raises(ValueError, match="name="):
        sidecar.tool(lambda: 0)


def test_only_a_hint_that_the_schema_needs_must_be_there(sidecar):
    def half(n: int, call: CallContext) -> Fraction:
        return n // 2

    def double(n: int, part: Fraction): ...

    sidecar.tool(half)
    assert sidecar.session().execute("half", {"n": 4}).output == 2
    with pytest.raises(TypeError, match=r"hint of 'part' .*Fraction"):
        sidecar.tool(double)


def test_a_decimal_in_a_model_keeps_its_digits_both_ways(sidecar):
    class Price(pydantic.BaseModel):
        amount: decimal.Decimal

    @sidecar.tool
    def echo(price: Price):
        return price

    result = sidecar.session().execute("echo", '{"price": {"amount": 12345678901234567.89}}')
    assert result.output == {"amount": "12345678901234567.89"}


def test_data_goes_whole_and_nothing_goes_as_its_repr(sidecar):
    db = sqlite3.connect(":memory:")
    db.row_factory = sqlite3.Row
    days = pandas.DataFrame(
        {"day": pandas.to_datetime(["2031-03-04", None]), "x": [1.5, None]}, index=["a", "b"]
    )
    values = [
        (pandas.DataFrame({"n": range(100)}), [{"n": n} for n in range(100)]),
        (
            days,
            [{"index": "a", "day": "2031-03-04T00:00:00", "x": 1.5}, {"index": "b", "day": None, "x": None}],
        ),
        (pandas.Series([1, 2], ["a", "b"]), {"a": 1, "b": 2}),
        (numpy.arange(2000), list(range(2000))),
        ({"n": numpy.int64(3), "day": numpy.datetime64("2031-03-04")}, {"n": 3, "day": "2031-03-04"}),
        (db.execute("SELECT 1 AS id, 'x' AS name").fetchall(), [{"id": 1, "name": "x"}]),
        ({"rows": [collections.namedtuple("Row", "id name")(1, "x")]}, {"rows": [{"id": 1, "name": "x"}]}),
        (numpy.array([(1, "x")], [("id", int), ("name", "U1")]), [{"id": 1, "name": "x"}]),
        ({"handle": db}, None),
    ]
    sidecar.tool(lambda i: values[i][0], name="give")
    results = [sidecar.session().execute("give", {"i": i}) for i in range(len(values))]
    assert [result.output for result in results] == [output for _, output in values]
    assert "it ran" in results[-1].text and "Connection" in results[-1].text and "0x" not in results[-1].text
    assert not results[-1].may_have_acted
