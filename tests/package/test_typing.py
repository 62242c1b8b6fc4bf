"""What a user's type checker sees."""

import re

from mypy import api

PROGRAM = """
from pydantic import BaseModel
from toolrail import Agent, Injected, ToolExecutor, tool

class Order(BaseModel):
    id: int

@tool
def bare(order_id: int) -> Order: ...

@tool(effect="read", timeout=5)
async def with_options(name: str, db: Injected[dict[str, int]], *, limit: int = 1) -> list[str]: ...

class Desk:
    @tool(approve=True)
    def refund(self, cents: int) -> bool: ...

async def use() -> None:
    reveal_type(bare(1))
    reveal_type(await with_options("a", {}, limit=2))
    reveal_type(Desk().refund(5))
    reveal_type(Agent("openai:m", ToolExecutor([bare, with_options, Desk().refund])).run("go").output)
    reveal_type(Agent("openai:m", [bare], output_type=Order).run("go").output)
    reveal_type((await Agent("openai:m", output_type=list[Order]).arun("go")).output)
    bare("one")
    Desk().refund()
    tool(effect="reed")
"""


def test_signatures_and_outputs_keep_their_types(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "user.py").write_text(PROGRAM)
    report, _, _ = api.run(["--strict", "--disable-error-code=empty-body", "user.py"])
    revealed = re.findall(r'Revealed type is "(.*)"', report.replace("builtins.", "").replace("user.Order", "Order"))
    assert revealed == ["Order", "list[str]", "bool", "str", "Order", "list[Order]"]
    lines = PROGRAM.splitlines()
    wrong = [lines[int(number) - 1].strip() for number in re.findall(r"user.py:(\d+): error", report)]
    assert wrong == ['bare("one")', "Desk().refund()", 'tool(effect="reed")']
