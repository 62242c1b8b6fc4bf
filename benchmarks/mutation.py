"""Plant one small fault at a time in the policies and the recording protocol, and count how many the tests notice.

cosmic-ray's operators make the mutants. The sample is of places, with one mutant for each, or the dozen replacements
for every `+` would crowd out the conditions. A mutant meets the quick tests that reach its line.
It exits with 1 if under 90% are killed, or if mutation_survivors.toml lacks a survivor.

Importing and collecting the tests takes far longer than most mutants last. So that is done once, and each mutant gets
a fork of this process, in which the code of its function is replaced. No file is changed.
"""

import argparse
import ast
import gc
import hashlib
import importlib
import inspect
import multiprocessing
import os
import sys
import tempfile
import time
import tomllib
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from types import CodeType

import coverage
import pytest
from cosmic_ray import plugins
from cosmic_ray.ast import ast_nodes, get_ast
from cosmic_ray.mutating import mutate_code

import toolrail

ROOT = Path(__file__).parent.parent
PACKAGE = Path(toolrail.__file__).parent
TARGETS = [
    "execution/policies/*.py",
    "execution/durability/*.py",
    "execution/identity.py",
    "execution/stored_form.py",
    "execution/writes.py",
]
TESTS = [
    "tests/promises",
    "tests/execution",
    "tests/agent",
    "tests/journal",
    "tests/scripts",
    "tests/integrations/mcp/server",
    "tests/tools/test_conditions.py",
]
# These columns of the table of promises are the costliest, and add the least: they are thin ways into the others.
SELECTION = ["-m", "not slow", "-k", "not (LangChain or PydanticAI or AgentsSdk or HttpCall or Gateway)"]
PRELOADED = ("toolrail.", "sqlalchemy.", "pydantic.")
GOAL = 0.9
HANG_SECONDS = 30
QUICK_SECONDS = 5
"""Slower tests are left out, so that only a mutant can make one last until it counts as hanging."""


@dataclass(frozen=True)
class Mutant:
    file: str
    lines: range
    """From the start of its statement to the change."""
    source: str
    name: str
    """Its file, function and changed line. It has no line number, so it outlasts edits nearby."""


def shuffled_mutants(seed):
    """Give one mutant for each place. They are ranked by a digest, so a change to one file leaves the rest in order."""

    def rank(*parts):
        return hashlib.sha256(repr((seed, *parts)).encode()).digest()

    operators = {name: plugins.get_operator(name) for name in plugins.operator_names()}
    operators = {name: operator() for name, operator in operators.items() if not operator.arguments()}
    places = defaultdict(list)
    for path in sorted(path for pattern in TARGETS for path in PACKAGE.glob(pattern)):
        file, source = str(path.relative_to(PACKAGE)), path.read_text()
        lines, occurrences = source.splitlines(), Counter()
        for node in ast_nodes(get_ast(source)):
            for name, operator in operators.items():
                for (line, column), _ in operator.mutation_positions(node):
                    if is_executed(node):
                        place = file, node.search_ancestor("funcdef").name.value, lines[line - 1], column
                        places[place].append((name, occurrences[name], line, node))
                    occurrences[name] += 1
    print(f"There are {len(places)} places. The seed is {seed}.", flush=True)
    for place in sorted(places, key=rank):
        file, function, *_ = place
        name, occurrence, line, node = min(places[place], key=lambda choice: rank(place, choice[0]))
        source = mutate_code((PACKAGE / file).read_text(), operators[name], occurrence)
        try:
            ast.parse(source)
        except SyntaxError:  # An operator has taken the stars of an unpacking for arithmetic. Any test would kill that.
            continue
        first = min(line, (node.search_ancestor("simple_stmt") or node).start_pos[0])
        yield Mutant(
            file, range(first, line + 1), source, f"{file} {function}: {source.splitlines()[line - 1].strip()}"
        )


def is_executed(node):
    """Tell whether a node is in a function's body, and no part of an annotation or of a nested function's signature."""
    parent = node.parent
    if parent is None or (parent.type == "annassign" and node is parent.children[1]):
        return False
    return node.type == "suite" if parent.type == "funcdef" else is_executed(parent)


def in_fork(function, *arguments):
    """Call a function in a silent copy of this process. Raises `EOFError` if that ends without giving a result."""
    processes = multiprocessing.get_context("fork")
    receiver, sender = processes.Pipe(duplex=False)

    def run():
        silence = os.open(os.devnull, os.O_WRONLY)
        os.dup2(silence, 1)
        os.dup2(silence, 2)
        try:
            sender.send(function(*arguments))
        except Exception as error:
            sender.send(error)

    process = processes.Process(target=run)
    process.start()
    sender.close()
    try:
        result = receiver.recv()
    finally:
        process.kill()  # A mutant may have left threads that never end.
        process.join()
    if isinstance(result, Exception):
        raise result
    return result


def passes(test, following):
    failures = test.session.testsfailed
    test.ihook.pytest_runtest_protocol(item=test, nextitem=following)
    return test.session.testsfailed == failures


def survey(tests):
    """Run each test with no mutant.

    Give the tests that reach each line, the seconds of each test that passes, and the modules to preload.
    """
    tracer = coverage.Coverage(data_file=None, include=[f"{PACKAGE}/{each}" for each in TARGETS])
    seconds = {}
    with tracer.collect():
        for test, following in pairwise([*tests, None]):
            tracer.switch_context(test.nodeid)
            began = time.monotonic()
            if passes(test, following):
                seconds[test.nodeid] = time.monotonic() - began
    data, reached = tracer.get_data(), {}
    for path in data.measured_files():
        for line, names in data.contexts_by_lineno(path).items():
            reached[str(Path(path).relative_to(PACKAGE)), line] = set(names) & seconds.keys()
    return reached, seconds, [name for name in sys.modules if name.startswith(PRELOADED)]


def plant(mutant):
    """Give each function of the mutant's module the code that it has in the mutant."""
    path = str(PACKAGE / mutant.file)
    mutated = {code.co_qualname: code for code in code_in(compile(mutant.source, path, "exec"))}
    module = importlib.import_module("toolrail." + mutant.file.removesuffix(".py").replace("/", "."))
    classes = [value for value in vars(module).values() if isinstance(value, type)]
    for member in (member for owner in (module, *classes) for member in vars(owner).values()):
        function = member.fget if isinstance(member, property) else inspect.unwrap(member)
        if inspect.isfunction(function) and function.__code__.co_filename == path:
            function.__code__ = mutated[function.__code__.co_qualname]


def code_in(code):
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from code_in(constant)


def find_killer(mutant, tests):
    """Plant the mutant, and name the first of `tests` that fails. None if they all pass."""
    plant(mutant)
    for test, following in pairwise([*tests, None]):
        test.add_marker(pytest.mark.timeout(HANG_SECONDS, method="thread"), append=False)
        if not passes(test, following):
            return test.nodeid
    return None


def tests_for(mutant, reached, seconds):
    """List the quick tests that reach a mutant, the likeliest to kill it first.

    Those are its module's own tests, and then one test for each way through its file before any second.
    """
    ways = defaultdict(set)
    for (file, line), tests in reached.items():
        for test in tests if file == mutant.file else ():
            ways[test].add(line)
    own_file = f"/test_{Path(mutant.file).stem}"
    seen, ranks = Counter(), {}
    for test in sorted(ways, key=seconds.get):
        if seconds[test] < QUICK_SECONDS and not ways[test].isdisjoint(mutant.lines):
            way = frozenset(ways[test])
            ranks[test] = own_file not in test, seen[way], seconds[test]
            seen[way] += 1
    return sorted(ranks, key=ranks.get)


class Trials:
    """A pytest plugin that takes the collected tests, and tries each mutant on them."""

    def __init__(self, mutants):
        self._mutants = mutants
        self.survivors = []

    def pytest_runtestloop(self, session):
        if session.testsfailed or not session.items:
            raise session.Interrupted("The tests cannot be collected.")
        tests = {test.nodeid: test for test in session.items}
        gc.freeze()  # Otherwise each fork would copy all that the collector looks through.
        reached, seconds, modules = in_fork(survey, session.items)
        for name in modules:  # What the tests import as they run, each fork would import again.
            importlib.import_module(name)
        gc.freeze()
        for name in sorted(tests.keys() - seconds.keys()):
            print(f"Left out, since it fails with no mutant: {name}")
        for mutant in self._mutants:
            chosen = [tests[name] for name in tests_for(mutant, reached, seconds)]
            try:
                killer = in_fork(find_killer, mutant, chosen)
            except EOFError:
                killer = "a test that never ended"
            verdict = f"killed by {killer}" if killer else f"SURVIVED {len(chosen)} tests"
            print(f"{mutant.name}\n    line {mutant.lines[-1]}: {verdict}", flush=True)
            if not killer:
                self.survivors.append(mutant)
        return True


def run_pytest(plugin, paths):
    os.chdir(ROOT)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    options = [
        "-qq",
        "-s",
        "--tb=line",
        "-p",
        "no:cacheprovider",
        "-p",
        "no:unraisableexception",
        "-p",
        "pytest_timeout",
    ]
    with tempfile.TemporaryDirectory() as folder:
        if pytest.main([*options, f"--basetemp={folder}/tests", *SELECTION, *paths], plugins=[plugin]):
            sys.exit("The tests cannot be run.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mutants", type=int, default=150)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--paths", nargs="+", default=TESTS, help="the files and folders of tests to draw on")
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="try only the sample's mutants whose names have this")
    arguments = parser.parse_args()
    mutants = list(islice(shuffled_mutants(arguments.seed), arguments.mutants))
    if arguments.only:
        mutants = [mutant for mutant in mutants if any(text in mutant.name for text in arguments.only)]
    if not mutants:
        parser.error("There is no mutant to try.")
    trials = Trials(mutants)
    run_pytest(trials, arguments.paths)
    survivors = trials.survivors
    reasons = tomllib.loads(Path(__file__).with_name("mutation_survivors.toml").read_text())
    killed = len(mutants) - len(survivors)
    print(f"\nKilled {killed} of {len(mutants)} ({killed / len(mutants):.1%}).")
    for mutant in survivors:
        print(f"{mutant.name}\n    {reasons.get(mutant.name, 'It needs a test or a reason.')}")
    sys.exit(killed < GOAL * len(mutants) or any(mutant.name not in reasons for mutant in survivors))


if __name__ == "__main__":
    main()
