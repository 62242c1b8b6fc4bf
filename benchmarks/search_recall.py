"""Recall and speed of tool search, on the Berkeley Function Calling Leaderboard.

python -m benchmarks.search_recall [--embedder] [--tuning-only]
"""

import argparse
import os
import statistics
import time
from collections import defaultdict
from dataclasses import replace
from itertools import cycle, islice
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

from benchmarks import bfcl_data
from toolrail.spec import ToolSpec
from toolrail.tools.embedding import LocalEmbedder
from toolrail.tools.search import SearchIndex

CATEGORIES = ("simple_python", "multiple", "live_simple", "live_multiple")
DEPTHS = (1, 5, 10)


class Question(NamedTuple):
    text: str
    answer: str


def load() -> tuple[list[ToolSpec], list[Question], list[Question]]:
    """The first definition of each name, the questions to tune on, and the questions held out.

    Many questions are near copies, so all those that one tool answers go to the same half.
    """
    specs: dict[str, ToolSpec] = {}
    by_answer = defaultdict(list)
    for category in CATEGORIES:
        for case in bfcl_data.load(category):
            for each in case.functions:
                specs.setdefault(each["name"], ToolSpec(each["name"], each["description"], each["parameters"]))
            [[answer]] = case.answers
            by_answer[answer].append(Question(case.question, answer))
    halves: tuple[list[Question], list[Question]] = [], []
    for name in sorted(by_answer, key=lambda name: (-len(by_answer[name]), name)):
        min(halves, key=len).extend(by_answer[name])
    return list(specs.values()), *halves


def report_recall(specs: list[ToolSpec], parts: dict[str, list[Question]], embedder: LocalEmbedder | None) -> None:
    start = time.perf_counter()
    index = SearchIndex(specs, embedder)
    built = time.perf_counter()
    texts = {question.text for questions in parts.values() for question in questions}
    found = {text: [specs[position].name for position in index.search(text, max(DEPTHS))] for text in texts}
    each = (time.perf_counter() - built) / len(texts)
    print(f"{len(specs):,} tools: built in {built - start:.2f} s, {each * 1000:.1f} ms a query")
    for label, questions in parts.items():
        recall = {k: statistics.mean(answer in found[text][:k] for text, answer in questions) for k in DEPTHS}
        print(f"  {label} ({len(questions):,} questions):", ", ".join(f"{recall[k]:.1%} at {k}" for k in DEPTHS))


def report_speed(size: int) -> None:
    """Lexical search of `size` tools: the real ones, repeated under new names."""
    specs, tuning, held_out = load()
    many = [replace(spec, name=f"{spec.name}_{n}") for n, spec in enumerate(islice(cycle(specs), size))]
    memory, start = resident_megabytes(), time.perf_counter()
    index = SearchIndex(many)
    print(f"{size:,} tools: built in {time.perf_counter() - start:.2f} s, {resident_megabytes() - memory:.1f} MB more")
    times = []
    for question in tuning + held_out:
        start = time.perf_counter()
        index.search(question.text, 5)
        times.append((time.perf_counter() - start) * 1000)
    median, high = statistics.median(times), statistics.quantiles(times, n=100)[-1]
    print(f"  a query: median {median:.1f} ms, 99th percentile {high:.1f} ms, slowest {max(times):.1f} ms", flush=True)


def resident_megabytes() -> float:
    """Linux alone tells it; tracemalloc cannot see SQLite's memory."""
    statm = Path("/proc/self/statm")
    return int(statm.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6 if statm.exists() else float("nan")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embedder", action="store_true", help="fuse in LocalEmbedder, which downloads its model")
    parser.add_argument("--tuning-only", action="store_true", help="use this while changing the ranking")
    options = parser.parse_args()
    specs, tuning, held_out = load()
    parts = {"tuning half": tuning}
    if not options.tuning_only:
        parts |= {"held-out half": held_out, "both": tuning + held_out}
    report_recall(specs, parts, LocalEmbedder() if options.embedder else None)
    if not options.embedder:
        with get_context("spawn").Pool(1, maxtasksperchild=1) as fresh_processes:
            fresh_processes.map(report_speed, [1_000, 10_000], chunksize=1)


if __name__ == "__main__":
    main()
