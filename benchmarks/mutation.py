"""Plant one small fault at a time in the policies and the recording protocol, and count how many the tests notice.

cosmic-ray's operators make the mutants, in a copy of the source. The sample is of places, with one mutant for each, or
the dozen replacements for every `+` would crowd out the conditions. A mutant meets only tests that reach its line,
and only so many of them. It exits with 1 if under 90% are killed, or if mutation_survivors.toml lacks a survivor.
"""

import argparse
import hashlib
import multiprocessing
import os
import shutil
import sys
import tempfile
import tomllib
from collections import Counter, defaultdict
from dataclasses import dataclass
from importlib.util import cache_from_source
from pathlib import Path

import coverage
import pytest
from cosmic_ray import plugins
from cosmic_ray.ast import ast_nodes, get_ast
from cosmic_ray.mutating import mutate_code

ROOT = Path(__file__).parent.parent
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
    "tests/tools/test_conditions.py",
]
# These columns of the table of promises are the costliest, and add the least: they are thin ways into the others.
SELECTION = ["-m", "not slow", "-k", "not (LangChain or PydanticAI or AgentsSdk or HttpCall or Gateway)"]
GOAL = 0.9
HANG_SECONDS = 30
QUICK_SECONDS = 5
"""Slower tests are left out, so that only a mutant can make one last until it counts as hanging."""

# Each run of the tests is forked from a process that has imported these, but nothing of toolrail.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["pytest", "hypothesis", "sqlalchemy.orm", "fastapi", "mcp"])


@dataclass(frozen=True)
class Mutant:
    file: str
    lines: range
    """From the start of its statement to the change."""
    source: str
    name: str
    """Its file, function and changed line. It has no line number, so it outlasts edits nearby."""


def sample(package, count, seed):
    """Rank by a digest, and not by a shuffle, so that a change to one file leaves the rest of the sample as it was."""

    def rank(*parts):
        return hashlib.sha256(repr((seed, *parts)).encode()).digest()

    operators = {name: plugins.get_operator(name) for name in plugins.operator_names()}
    operators = {name: operator() for name, operator in operators.items() if not operator.arguments()}
    places = defaultdict(list)
    for path in sorted(path for pattern in TARGETS for path in package.glob(pattern)):
        file, source = str(path.relative_to(package)), path.read_text()
        lines, occurrences = source.splitlines(), Counter()
        for node in ast_nodes(get_ast(source)):
            for name, operator in operators.items():
                for (line, column), _ in operator.mutation_positions(node):
                    if is_executed(node):
                        place = file, node.search_ancestor("funcdef").name.value, lines[line - 1], column
                        places[place].append((name, occurrences[name], line, node))
                    occurrences[name] += 1
    print(f"{min(count, len(places))} of {len(places)} places, seed {seed}.", flush=True)
    for place in sorted(places, key=rank)[:count]:
        file, function, *_ = place
        name, occurrence, line, node = min(places[place], key=lambda choice: rank(place, choice[0]))
        source = mutate_code((package / file).read_text(), operators[name], occurrence)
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


class Survey:
    """A pytest plugin that notes which lines each test reaches, and how long it takes."""

    def __init__(self, package):
        self._coverage = coverage.Coverage(data_file=None, include=[f"{package}/{each}" for each in TARGETS])
        self._package, self._seconds, self._failed = package, Counter(), set()

    def pytest_runtest_logstart(self, nodeid):
        if not self._seconds:
            self._coverage.start()
        self._coverage.switch_context(nodeid)

    def pytest_runtest_logreport(self, report):
        self._seconds[report.nodeid] += report.duration
        if report.failed:
            self._failed.add(report.nodeid)

    def findings(self):
        self._coverage.stop()
        data, reached = self._coverage.get_data(), {}
        for path in data.measured_files():
            for line, tests in data.contexts_by_lineno(path).items():
                reached[str(Path(path).relative_to(self._package)), line] = set(tests) - self._failed
        return reached, self._seconds, self._failed


class Trial:
    """A pytest plugin that runs only `tests`, in that order, and notes the first that fails."""

    def __init__(self, tests):
        self._tests, self._killer = tests, None

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        by_id = {item.nodeid: item for item in items}
        items[:] = [by_id[test] for test in self._tests]

    def pytest_runtest_logreport(self, report):
        if report.failed:
            self._killer = report.nodeid

    pytest_collectreport = pytest_runtest_logreport

    def findings(self):
        return self._killer


def run_tests(package, arguments, plugin_class, argument):
    """Run pytest on the copy, in a new process. Returns its exit status and the plugin's findings."""
    receiver, sender = PROCESSES.Pipe(duplex=False)
    process = PROCESSES.Process(target=_run_tests, args=(package, arguments, plugin_class, argument, sender))
    process.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        return pytest.ExitCode.TESTS_FAILED, "a test that never ended"
    finally:
        process.kill()  # A mutant may have left threads that never end.
        process.join()


def _run_tests(package, arguments, plugin_class, argument, sender):
    os.chdir(ROOT)
    sys.path.insert(0, str(package.parent))
    os.environ.update(PYTHONPATH=str(package.parent), PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    with (package.parent / "pytest.log").open("w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    plugin = plugin_class(argument)
    options = ["-q", "--tb=line", "-p", "no:cacheprovider", "-p", "no:unraisableexception", "-p", "pytest_timeout"]
    status = pytest.main([*options, *arguments], plugins=[plugin])
    sys.stdout.flush()
    sender.send((status, plugin.findings()))


def find_killer(package, mutant, tests):
    """Return the first of `tests` that fails with the mutant in place, or None."""
    path = package / mutant.file
    original = path.read_text()
    options = ["-x", f"--timeout={HANG_SECONDS}", "--timeout-method=thread"]
    files = sorted({test.split("::")[0] for test in tests})
    write(path, mutant.source)
    try:
        status, killer = run_tests(package, [*options, *files], Trial, tests)
    finally:
        write(path, original)
    if status and not killer:
        sys.exit(f"pytest could not try {mutant.name}:\n{(package.parent / 'pytest.log').read_text()}")
    return killer


def write(path, source):
    path.write_text(source)
    Path(cache_from_source(path)).unlink(missing_ok=True)  # Python would trust it if the size and the second match.


def tests_for(mutant, reached, seconds, count):
    """Choose the tests for a mutant: one for each way through its file, the rarest ways first, before any second.

    Those in its own module's folder of tests are always added, since two tests may go one way and check other things.
    """
    ways = defaultdict(set)
    for (file, line), tests in reached.items():
        for test in tests if file == mutant.file else ():
            ways[test].add(line)
    seen, places = Counter(), {}
    for test in sorted(ways, key=seconds.get):
        if seconds[test] < QUICK_SECONDS and not ways[test].isdisjoint(mutant.lines):
            way = frozenset(ways[test])
            places[test] = seen[way], min(len(reached[mutant.file, line]) for line in way)
            seen[way] += 1
    own_folder = Path("tests", mutant.file).parent
    chosen = {test for test in places if Path(test.split("::")[0]).parent == own_folder}
    chosen.update(sorted(places, key=places.get)[:count])
    return sorted(chosen, key=lambda test: (places[test][0], seconds[test]))


def find_survivors(package, mutants, paths, most_tests):
    status, findings = run_tests(package, [*SELECTION, *paths], Survey, package)
    if status > pytest.ExitCode.TESTS_FAILED or isinstance(findings, str):
        sys.exit(f"The tests cannot be run:\n{(package.parent / 'pytest.log').read_text()}")
    reached, seconds, failed = findings
    for test in sorted(failed):
        print(f"Left out, since it fails with no mutant: {test}")
    for mutant in mutants:
        tests = tests_for(mutant, reached, seconds, most_tests)
        killer = tests and find_killer(package, mutant, tests)
        verdict = f"killed by {killer}" if killer else f"SURVIVED {len(tests)} tests"
        print(f"{mutant.name}\n    line {mutant.lines[-1]}: {verdict}", flush=True)
        if not killer:
            yield mutant


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mutants", type=int, default=150)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--tests", type=int, default=200, help="the most tests that a mutant meets besides its own")
    parser.add_argument("--paths", nargs="+", default=TESTS, help="the files and folders of tests to draw on")
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="try only the sample's mutants whose names have this")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        package = Path(shutil.copytree(ROOT / "src/toolrail", Path(folder).resolve() / "toolrail"))
        mutants = list(sample(package, arguments.mutants, arguments.seed))
        if arguments.only:
            mutants = [mutant for mutant in mutants if any(text in mutant.name for text in arguments.only)]
        if not mutants:
            parser.error("There is no mutant to try.")
        survivors = list(find_survivors(package, mutants, arguments.paths, arguments.tests))
    reasons = tomllib.loads(Path(__file__).with_name("mutation_survivors.toml").read_text())
    killed = len(mutants) - len(survivors)
    print(f"\nKilled {killed} of {len(mutants)} ({killed / len(mutants):.1%}).")
    for mutant in survivors:
        print(f"{mutant.name}\n    {reasons.get(mutant.name, 'It needs a test or a reason.')}")
    sys.exit(killed < GOAL * len(mutants) or any(mutant.name not in reasons for mutant in survivors))


if __name__ == "__main__":
    main()
