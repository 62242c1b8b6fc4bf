"""A shop whose tools note what they really did."""

from pydantic import BaseModel

from tests.support import call
from toolrail import Agent, Budget, ToolError, ToolExecutor, tool
from toolrail.scripts import run_script
from toolrail.testing import ScriptedModel

REFUND_ALL = """
done = 0
for order in late_orders():
    try:
        refund(order_id=order["id"], cents=order["cents"] // 10)
        done += 1
    except Exception as error:
        print(error)
done
"""


class Order(BaseModel):
    id: int
    cents: int


def script(code, **options):
    return call("run_script", code=code, **options)


class Shop:
    def __init__(self, orders=3, limit=1_000_000):
        self.prices = {number: 1000 * number for number in range(1, orders + 1)}
        self.did, self.reads, self.failing = [], [], {}

        @tool(effect="read")
        def late_orders() -> list[Order]:
            self.reads.append("late_orders")
            return [Order(id=number, cents=cents) for number, cents in self.prices.items()]

        @tool(effect="read")
        def price(order_id: int) -> int:
            self.reads.append(order_id)
            if order_id not in self.prices:
                raise ToolError("No such order.")
            return self.prices[order_id]

        @tool(approve=True, budget=Budget("cents", limit, per="run"))
        def refund(order_id: int, cents: int) -> dict:
            self._do("refund", order_id, cents)
            return {"receipt": f"R{order_id}", "cents": cents}

        @tool(effect="write")
        def mail(text: str) -> str:
            self._do("mail", text)
            return "sent"

        @tool(undo=lambda arguments, output: self._do("cancel", arguments["what"], output["code"]))
        def book(what: str) -> dict:
            self._do("book", what)
            return {"code": what.upper()}

        self.tools = [late_orders, price, refund, mail, book, book.replace("book_dear", approve=True), run_script]

    def _do(self, *what):
        if error := self.failing.get(what[:2]):
            raise error
        self.did.append(what)

    def executor(self, *more, **options):
        return ToolExecutor([*self.tools, *more], **options)

    def agent(self, *scripts, tools=(), **options):
        """Its model sends each of `scripts`, code or a call, and then answers."""
        turns = [[script(each) if isinstance(each, str) else each] for each in scripts]
        return Agent(ScriptedModel([*turns, "Done."]), self.executor(*tools, **options))

    def run(self, code, *tools, atomic=False, **options):
        return self.executor(*tools, **options).execute(script(code, atomic=atomic))
