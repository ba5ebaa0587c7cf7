from __future__ import annotations

import dataclasses
import datetime
import enum
import functools
import json
import socket
from typing import TYPE_CHECKING, Annotated, Literal, Optional

import pydantic
import pytest
from typing_extensions import TypedDict

from agentkit import AgentBuilder, AgentError, File, ToolCall, ToolContext, tool
from agentkit.testing import ScriptedModel

if TYPE_CHECKING:
    from decimal import Decimal

    import agentkit


class Size(enum.Enum):
    SMALL = "s"


class Address(pydantic.BaseModel):
    city: str


@dataclasses.dataclass
class Point:
    x: int


async def use(function, arguments=None, **options):
    """Return the tool as the model saw it, and the result of one call."""
    model = ScriptedModel(lambda request: ToolCall("c1", request.tools[0].name, arguments), "done")
    async with AgentBuilder("a").with_model(model).with_tools(function).build() as agent:
        result = await agent.run("go", **options)
    return model.requests[0].tools[0], result.messages[2].parts[0]


async def test_the_schema_follows_the_signature():
    def find(query: str, limit: int = 5, *, exact: bool = False) -> Decimal:
        """Find things."""
        return [query, limit, exact]

    seen, result = await use(find, {"query": 7, "limit": "2"})
    assert (seen.name, seen.description) == ("find", "Find things.")
    assert seen.parameters == {
        "type": "object",
        "properties": {
            "query": {"type": "string"},
            "limit": {"type": "integer", "default": 5},
            "exact": {"type": "boolean", "default": False},
        },
        "required": ["query"],
        "additionalProperties": False,
    }
    assert json.loads(result.content) == ["7", 2, False]


async def test_arguments_arrive_as_their_declared_types():
    got = []

    async def ship(
        size: Size, /, to: Address, at: list[Point], json: datetime.date, _by: Literal["air"] = "air"
    ):
        got.extend([size, to, at, json, _by])

    seen, _ = await use(ship, {"size": "s", "to": {"city": "Oslo"}, "at": [{"x": 1}], "json": "2030-01-02"})
    assert got == [Size.SMALL, Address(city="Oslo"), [Point(1)], datetime.date(2030, 1, 2), "air"]
    assert seen.parameters["required"] == ["size", "to", "at", "json"]


class Tree(TypedDict):
    name: str
    children: list[Tree]


async def test_a_parameter_can_be_a_recursive_typed_dict():
    def first_child(tree: Tree):
        return tree["children"][0]["name"]

    _, result = await use(first_child, {"tree": {"name": "a", "children": [{"name": "b", "children": []}]}})
    assert result.content == "b"


async def test_annotations_describe_and_constrain():
    def page(
        number: Annotated[int, pydantic.Field(ge=1)],
        book: Annotated[str, "Its title."],
        size: int = pydantic.Field(10, description="Lines."),
    ):
        return size

    seen, result = await use(page, {"number": 1, "book": "b"})
    properties = seen.parameters["properties"]
    assert (properties["book"]["description"], properties["size"]["description"]) == ("Its title.", "Lines.")
    assert result.content == "10"
    _, result = await use(page, {"number": 0, "book": "b"})
    assert result.is_error and "number" in result.content


@pytest.mark.filterwarnings("error")
async def test_a_default_with_no_json_form_is_still_applied():
    unset = object()

    def check(value: int = unset):
        return value is unset

    assert (await use(check))[1].content == "true"


@pytest.mark.parametrize(
    "listed",
    [
        "Args:\n    order (int): Its number,\n        from the receipt.\n    why: The reason.",
        "Parameters\n----------\norder : int\n    Its number,\n    from the receipt.\nwhy\n    The reason.",
        ":param order: Its number,\n    from the receipt.\n:type order: int\n:param why: The reason.",
    ],
    ids=["google", "numpy", "sphinx"],
)
@pytest.mark.parametrize("rest", ["", "\n\nNever call this twice.", "\n\nNotes\n-----\nIt is final."])
async def test_a_docstring_describes_each_parameter_and_loses_no_other_text(listed, rest):
    def refund(order: int, why: str): ...

    refund.__doc__ = f"Refund an order.\n\n{listed}{rest}"
    seen, _ = await use(refund)
    assert seen.description == f"Refund an order.{rest}"
    notes = [" ".join(each["description"].split()) for each in seen.parameters["properties"].values()]
    assert notes == ["Its number, from the receipt.", "The reason."]


async def test_the_context_is_hidden_and_cannot_be_forged():
    got = []

    def who(ctx: ToolContext[dict], **more):
        got.append(ctx)

    mine = {"db": 1}
    seen, _ = await use(who, {"ctx": "forged"}, context=mine, user="u", tenant="t")
    assert seen.parameters["properties"] == {}
    assert got[0].context is mine
    assert (got[0].user, got[0].tenant, got[0].call_id) == ("u", "t", "c1")
    await use(who)
    assert got[0].idempotency_key != got[1].idempotency_key


async def test_the_context_is_known_however_it_is_spelt():
    def who(
        a: None | ToolContext,  # noqa: RUF036
        b: Annotated[ToolContext, "x"],
        c: agentkit.ToolContext[Decimal],
        d: Optional[ToolContext[Decimal]] = None,  # noqa: UP045
    ):
        return [each.call_id for each in (a, b, c, d)]

    assert json.loads((await use(who))[1].content) == ["c1"] * 4


def locate(to: Address, key: str = "k"):
    """Locate it."""
    return to.city


class Atlas:
    async def __call__(self, to: Address):
        """Locate it."""
        return to.city

    def plain(self, to: Address):
        """Locate it."""
        return to.city

    @tool(timeout=30)
    async def marked(self, to: Address):
        """Locate it."""
        return to.city

    @tool
    @staticmethod
    def static(to: Address):
        """Locate it."""
        return to.city


@pytest.mark.parametrize("mark", [lambda function: function, tool(name="other")], ids=["bare", "marked"])
@pytest.mark.parametrize(
    "function",
    [
        Atlas(),
        Atlas().plain,
        Atlas().marked,
        Atlas().static,
        functools.partial(locate, key="secret"),
        functools.partial(tool(locate), key="secret"),
    ],
)
async def test_any_callable_is_a_tool(function, mark):
    seen, result = await use(mark(function), {"to": {"city": "Oslo"}})
    assert (seen.description, list(seen.parameters["properties"])) == ("Locate it.", ["to"])
    assert result.content == "Oslo"


async def test_the_decorator_sets_options_and_leaves_the_function_callable():
    marked = tool(name="where", description="Other.", timeout=3, repeatable=True)(locate)
    seen, _ = await use(marked)
    assert (seen.name, seen.description, seen.timeout, seen.repeatable) == ("where", "Other.", 3, True)
    assert marked(Address(city="Oslo")) == "Oslo"
    assert (await use(locate))[0].name == "locate"


async def test_a_partial_keeps_its_functions_approval_policy():
    _, result = await use(functools.partial(tool(approval="deny")(locate), key="k"), {"to": {"city": "Oslo"}})
    assert result.is_error and "denied" in result.content


def test_a_name_without_its_keyword_is_refused_with_the_fix():
    with pytest.raises(TypeError, match="name="):
        tool("search")


@pytest.mark.parametrize(
    ("value", "content"),
    [
        ('say "hi"', 'say "hi"'),
        ("", ""),
        (None, "null"),
        ({"é": [1, True]}, '{"é":[1,true]}'),
        ([Address(city="Oslo"), Point(1)], '[{"city":"Oslo"},{"x":1}]'),
        (datetime.date(2030, 1, 2), '"2030-01-02"'),
        (float("nan"), "null"),
    ],
)
async def test_text_goes_as_it_is_and_all_else_as_json(value, content):
    _, result = await use(tool(name="give")(lambda: value))
    assert (result.content, result.is_error) == (content, False)


async def test_a_result_can_hold_files():
    picture = File(b"png", "image/png")
    _, result = await use(tool(name="give")(lambda: ["A chart.", picture]))
    assert (result.content, result.files) == ("A chart.", (picture,))


@pytest.mark.parametrize("value", [object(), b"\xff", {"a": object()}])
async def test_a_result_with_no_json_form_says_that_the_tool_ran(value, caplog):
    _, result = await use(tool(name="give")(lambda: value))
    assert result.is_error and "the tool ran" in result.content
    assert "no JSON form" in caplog.text


def yields():
    yield 1


def connects(port: int, link: socket.socket): ...


def prices(amount: Decimal): ...


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda: 1, "no name"),
        (yields, "generator"),
        (tool(yields), "generator"),
        (connects, "parameter link has no JSON form"),
        (prices, "parameter amount cannot be evaluated"),
        (Atlas.plain, "method with no object"),
        (tool(timeout=0)(locate), "timeout"),
        (tool(approval="yes")(locate), "approval"),
        (5, "not a function"),
    ],
)
async def test_what_cannot_be_a_tool_fails_the_build_with_the_cause(function, words):
    with pytest.raises(AgentError, match=words) as caught:
        await use(function)
    assert (caught.value.kind, caught.value.operation) == ("invalid_config", "build")
