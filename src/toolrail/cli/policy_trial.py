"""`toolrail policy test`."""

from collections import Counter
from datetime import datetime
from pathlib import Path

from cyclopts import App

from toolrail.cli.options import JournalOption, choose_journal, moment_of
from toolrail.cli.target import executor_of, load_target
from toolrail.cli.terminal import one_line, output_aside
from toolrail.execution import Fate, Trial, try_policies
from toolrail.journal.store import DEFAULT_PATH
from toolrail.rendering import as_json

app = App(name="policy", help="Try a policy file on the calls in the audit.")

_WOULD: dict[Fate, str] = {
    "ran": "would run",
    "waited": "would wait",
    "refused": "would be refused",
    "not judged": "not judged",
}


@app.command(name="test")
def try_policy(target: str, /, *, policy: Path, since: str = "30d", journal: JournalOption = None) -> None:
    """Show what the recorded calls would have met under a policy, beside what they did meet. No tool runs.

    The journal is --journal, else the target's, else toolrail.db beside the policy or in the working folder.

    Budgets start empty at --since. A call that would wait counts against them, unless it was denied, expired or failed.
    Rate limits, the rules for untrusted text, switches and standing approvals are not tried.

    Plain reads are in the audit only with `audit_reads`, and secret arguments only as masks. A call is "not judged" if
    its tool is gone, its arguments no longer fit, or its budget is counted by a dependency.

    Args:
        target: file.py or a module, with an optional :name; a file of MCP servers; or an OpenAPI document.
        policy: The policy file to try.
        since: An age such as 30d or 12h, or a date or time.
    """
    start = moment_of("--since", since)
    executor = executor_of(load_target(target, policy=policy))
    beside_policy = policy.with_name(DEFAULT_PATH)
    default = str(beside_policy) if beside_policy.is_file() else DEFAULT_PATH
    store = choose_journal(journal, executor, default)
    with output_aside():
        trials = list(try_policies(executor, store.events(start)))
    for trial in trials:
        if trial.would_meet != trial.met:
            print(_describe(trial))
    _print_totals(trials)


def _describe(trial: Trial) -> str:
    event = trial.event
    call = one_line(f"{event.name} {as_json(event.arguments)}")
    who = f" by {one_line(event.caller)}" if event.caller else ""
    line = f"{datetime.fromtimestamp(event.at):%Y-%m-%d %H:%M}  {trial.met}, {_WOULD[trial.would_meet]}: {call}{who}"
    return f"{line}\n    {one_line(trial.reason)}" if trial.reason else line


def _print_totals(trials: list[Trial]) -> None:
    met, would_meet = Counter(trial.met for trial in trials), Counter(trial.would_meet for trial in trials)
    print(f"\n{'':<10}{'Recorded':>10}{'This policy':>13}")
    for fate in _WOULD:
        if fate != "not judged" or would_meet[fate]:
            print(f"{fate:<10}{met[fate]:>10}{would_meet[fate]:>13}")
    changed = Counter(trial.would_meet for trial in trials if trial.would_meet != trial.met)
    print(
        f"\nOf {len(trials)} calls, {changed['waited']} more would have waited, {changed['refused']} more would have "
        f"been refused, and {changed['ran']} more would have run with nobody asked."
    )
