"""Generates scripts, and runs each under CPython and under toolrail, with pauses and denials at random places."""

import random
import zlib
from datetime import date, timedelta
from decimal import Decimal

from pydantic import BaseModel

from tests.scripts.shop import script
from toolrail import Agent, ToolError, ToolExecutor, tool
from toolrail.scripts import run_script
from toolrail.testing import ScriptedModel

OPENING = """\
import itertools
from datetime import date, timedelta
from decimal import Decimal
rows = invoices()
o, seen, total = rows[0], [], Decimal(0)
def settle(row):
    return pay(to=row["id"], amount=row["amount"], on=row["due"])
"""

# A capital word in angle brackets is replaced by one of its forms. `o` is always a row.
GRAMMAR = {
    "AMOUNT": [
        'o["amount"]',
        'o["amount"] + o["fee"]',
        'o["fee"] * 3',
        '(o["amount"] / 7).quantize(Decimal("0.01"))',
        'round(o["amount"] * Decimal("0.15"), 2)',
        'sum(o["fee"] for o in <ROWS>) + 1',
        'max(o["amount"], total)',
        "balance()",
        'rates()["flat"] + o["fee"]',
    ],
    "DAY": ['o["due"]', 'o["due"] + o["grace"]', 'o["due"] - timedelta(days=len(seen))', 'rates()["since"]'],
    "PAY": ['pay(to=o["id"], amount=<AMOUNT>, on=<DAY>)', "settle(o)"],
    "TEST": [
        "<AMOUNT> > 30",
        "<DAY> < date(2030, 1, 20)",
        'o["id"] % 2',
        'o["id"] not in seen',
        "<PAY>",
        "not <PAY>",
        '(o["due"] - date(2030, 1, 1)).days > 9 and <PAY>',
        "any(<TEST> for o in <ROWS>)",
        "all(<TEST> for o in <ROWS>)",
        "any([<PAY> for o in <ROWS>])",
        'f"{<PAY>}" == "True"',
    ],
    "ROWS": [
        "rows",
        "rows[:2]",
        "rows[1:]",
        "reversed(rows)",
        'sorted(<ROWS>, key=lambda o: -o["amount"])',
        "[o for o in <ROWS> if <TEST>]",
        "(o for o in <ROWS> if <TEST>)",
        "(o for _ in range(2) for o in rows[:2] if <TEST>)",
        "filter(lambda o: <TEST>, <ROWS>)",
        "(o for o, _ in zip(<ROWS>, range(2)))",
        "(o for n, o in enumerate(<ROWS>, 1) if n != 2)",
        "itertools.islice((o for o in <ROWS> if <TEST>), 2)",
        "sorted(rows, key=lambda o: <AMOUNT>)",
    ],
    "STEP": [
        "<PAY>",
        "note(text=f\"{o['id']}: {o['fee'] * 2:.2f} on {o['due']:%d.%m}, {total}\")",
        "note(text=str(<AMOUNT>))",
        "total += <AMOUNT>",
        'seen.append(o["id"])',
        'seen.extend(o["id"] for o in <ROWS> if o["id"] not in seen)',
        "total += sum(<PAY> for o in <ROWS>)",
        "results = list(map(settle, <ROWS>))",
        'results = {o["id"]: <PAY> for o in <ROWS>}',
        "unused = (<PAY> for o in <ROWS>)",
        "o = next((o for o in <ROWS> if <TEST>), o)",
        "pairs = zip(rows, rows[1:])\nnext(pairs)\nfor o, _ in pairs:\n <BLOCK>\nfor o, _ in pairs:\n <BLOCK>",
        "for paid in map(settle, <ROWS>):\n if paid:\n  break",
        "for o in <ROWS>:\n <BLOCK>",
        "for o in <ROWS>:\n if <TEST>:\n  break\n <BLOCK>",
        "if <TEST>:\n <BLOCK>\nelse:\n <BLOCK>",
        "try:\n <BLOCK>\nexcept PermissionError:\n <BLOCK>",
        "try:\n <BLOCK>\nexcept Exception:\n pass\nfinally:\n <BLOCK>",
        "for o in <ROWS>:\n try:\n  <PAY>\n except Exception:\n  continue",
        "def work(o):\n global total\n <PAY>\n total += 1\nwork(o)",
    ],
    "BLOCK": ["<STEP>", "<STEP>\n<STEP>"],
}


def generate(seed):
    chance = random.Random(seed)

    def expand(text, depth):
        lines = []
        for line in text.split("\n"):
            indent = line[: len(line) - len(line.lstrip())]
            for name, forms in GRAMMAR.items():
                while f"<{name}>" in line:
                    if depth > 2:
                        forms = forms[:2]
                    if 'f"{<PAY>}"' in line and name == "PAY":  # Python 3.11 cannot nest the same quotes.
                        forms = ["settle(o)"]
                    part = expand(chance.choice(forms), depth + (name != "BLOCK")).replace("\n", f"\n{indent}")
                    line = line.replace(f"<{name}>", part, 1)
            lines.append(line)
        return "\n".join(lines)

    return OPENING + expand("<STEP>\n<STEP>\n<STEP>", 0)


class Invoice(BaseModel):
    id: int
    amount: Decimal
    fee: Decimal
    due: date
    grace: timedelta


class Books:
    def __init__(self, seed):
        self.seed, self.writes = seed, []

        @tool(effect="read")
        def invoices() -> list[Invoice]:
            return [
                Invoice(id=n, amount=25 + 3 * n, fee="4.50", due=date(2030, 1, 7 * n), grace=timedelta(days=n))
                for n in (1, 2, 3)
            ]

        @tool(effect="read")
        def balance() -> Decimal:
            return Decimal("28.5") + len(self.writes)

        @tool(effect="read")
        def rates() -> dict[str, Decimal | date]:
            return {"flat": Decimal("1.10"), "since": date(2030, 1, 15)}

        @tool(approve=True, repeatable=True)
        def pay(to: int, amount: Decimal, on: date) -> bool:
            if to == 3 and on.day % 2 == 0:
                raise ToolError("The bank is shut.")
            self.writes.append((to, amount, on))
            return to != 1

        @tool(effect="write", repeatable=True)
        def note(text: str) -> None:
            self.writes.append(text)

        self.tools = [invoices, balance, rates, pay, note]

    def is_denied(self, name, arguments):
        return name == "pay" and zlib.crc32(f"{self.seed} {arguments['to']} {arguments['on']}".encode()) % 6 == 0


def run_in_cpython(code, tools, is_denied=lambda name, arguments: False):
    """Run a script with no sandbox and no executor. Give the exception that ends it, if one does."""

    def as_function(each):
        def function(**arguments):
            if is_denied(each.name, arguments):
                raise PermissionError
            try:
                return _as_dicts(each.func(**each.signature.validator.values(arguments)))
            except ToolError as error:
                raise RuntimeError(error.message) from None

        return function

    names = {each.name: as_function(each) for each in tools}
    try:
        exec(code, names | {"parallel": lambda function, calls: [function(**each) for each in calls]})
    except Exception as error:
        return error
    return None


def _as_dicts(output):
    if isinstance(output, list):
        return list(map(_as_dicts, output))
    return output.model_dump() if isinstance(output, BaseModel) else output


def compare(seed):
    """Give "equal" or "refused". Raises `AssertionError` if the script makes other writes than under CPython."""
    code, chance = generate(seed), random.Random(seed)
    expected, books = Books(seed), Books(seed)
    run_in_cpython(code, expected.tools, expected.is_denied)

    agent = Agent(ScriptedModel([[script(code)], "Done."]), ToolExecutor([*books.tools, run_script]))
    run = agent.run("go")
    while run.pending:
        decided = chance.sample(run.pending, chance.randint(1, len(run.pending)))
        denied = [call for call in decided if books.is_denied(call.name, call.arguments)]
        run = agent.resume(run.id, approve=[call for call in decided if call not in denied], deny=denied)

    told = run.results[0].content
    if "Nothing ran" in told and not books.writes:
        assert "from inside a builtin" in told, f"Seed {seed} was refused wrongly:\n{code}\n{told}"
        return "refused"
    assert books.writes == expected.writes, f"Seed {seed}:\n{code}\n{told}"
    return "equal"
