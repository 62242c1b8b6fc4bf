"""`toolrail eval`."""

import json
import re
from functools import partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

from toolrail.cli.options import JournalOption, choose_journal
from toolrail.cli.target import PolicyOption, executor_of, load_target, require_agent
from toolrail.cli.terminal import note, one_line, printable, progress_bar
from toolrail.errors import DefinitionError, UsageError
from toolrail.integrations.openapi.yaml_json import parse_yaml
from toolrail.spec import JsonObject
from toolrail.testing.decided_cases import cases_from_journal
from toolrail.testing.evals import EvalReport, evaluate
from toolrail.utils.checks import require
from toolrail.utils.extras import needs_extra


def eval_cases(
    target: str,
    cases: Path,
    /,
    *,
    model: list[str] | None = None,
    base_url: str | None = None,
    trials: int = 1,
    min_pass_rate: float = 1.0,
    concurrency: int = 4,
    from_journal: bool = False,
    journal: JournalOption = None,
    tenant: str | None = None,
    limit: int = 200,
    policy: PolicyOption = None,
) -> int:
    """Ask a model for its next turn in each case, and compare its calls with the right ones. No tool runs.

    The exit status is 2 if a case is wrong or the provider is down. A YAML file needs the `openapi` extra.

    With --from-journal, an approved call goes under `calls`, with any edit applied, and a denied call goes under
    `never`. Calls of scripts and inner agents are left out, and so are secret arguments. So is a call that ran under a
    standing approval, since nobody judged it.

    Args:
        target: file.py or a module, with an optional :name.
        cases: A YAML or JSON file that holds a list of cases.
        model: provider:name. Repeat it to compare models. By default the target's own, else TOOLRAIL_MODEL.
        base_url: The address of a compatible server.
        trials: How often each case is asked.
        min_pass_rate: The exit status is 1 if a model passes less than this share of its trials, such as 0.9.
        concurrency: How many requests may be under way at once.
        from_journal: Ask no model, but write CASES from what people have approved, edited and denied.
        tenant: With --from-journal, take only this tenant's runs.
        limit: With --from-journal, write at most this many cases, from the latest runs.
    """
    require(0 <= min_pass_rate <= 1, "--min-pass-rate is a share from 0 to 1, such as 0.9")
    require(limit >= 1, "--limit must be 1 or more")
    loaded = load_target(target, policy=policy)
    if from_journal:
        source = choose_journal(journal, executor_of(loaded))
        decided = cases_from_journal(source, loaded, tenant=tenant, limit=limit)
        require(decided, "Nobody has approved, edited or denied a call of these tools in a run of this journal")
        _write(cases, decided)
        note(f"Cases written to {cases}: {len(decided)}. They hold real conversations, so read them before you commit.")
        return 0
    given = _read(cases)
    agents = [require_agent(loaded, name, base_url) for name in model or ()] or [require_agent(loaded, None, base_url)]
    reports = []
    for agent in agents:
        with progress_bar("Asking the model", len(given) * trials) as update:
            report = evaluate(agent, given, trials=trials, concurrency=concurrency, on_trial=partial(update, advance=1))
        print(_describe(agent.settings.model_name, report), flush=True)
        reports.append(report)
    for agent, report in zip(agents, reports, strict=True):
        _print_failures(agent.settings.model_name, report, trials)
    return int(any(report.pass_rate < min_pass_rate for report in reports))


def _describe(model: str, report: EvalReport) -> str:
    low, high = report.interval
    cost = "price unknown" if report.cost is None else f"${report.cost:.4f}"
    rate = f"{report.pass_rate:.0%} (95% interval {low:.0%} to {high:.0%})"
    spent = f"{report.usage.total_tokens:,} tokens, {cost}"
    return f"{one_line(model)}: {report.passed} of {report.total} passed, {rate}; {spent}"


def _print_failures(model: str, report: EvalReport, trials: int) -> None:
    for (case, reason, diff), alike in groupby(report.failures, attrgetter("case", "reason", "diff")):
        count = f" ({len(list(alike))} of {trials} trials)" if trials > 1 else ""
        print(f"\nFAILED {one_line(model)}, case {one_line(case)}{count}")
        print(printable(f"{one_line(reason, 600)}\n{diff}".rstrip()))


def _read(path: Path) -> list[Any]:
    try:
        text = path.read_text("utf-8-sig")
        cases = json.loads(text) if path.suffix.lower() == ".json" else parse_yaml(text)
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 (at byte {error.start}). Save it as UTF-8.") from error
    except (ValueError, DefinitionError, RecursionError) as error:
        raise UsageError(f"{path} cannot be read. {error}") from error
    if not isinstance(cases, list):
        raise UsageError(f"{path} must hold a list of cases, each with a prompt and its calls.")
    return cases


def _write(path: Path, cases: list[JsonObject]) -> None:
    text = json.dumps(cases, indent=2, ensure_ascii=False) + "\n" if path.suffix.lower() == ".json" else _yaml(cases)
    try:
        with path.open("x", encoding="utf-8") as file:  # It may hold cases that somebody has written or corrected.
            file.write(text)
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}.") from error


def _yaml(cases: list[JsonObject]) -> str:
    with needs_extra("openapi"):
        import yaml

    class Dumper(yaml.SafeDumper):
        """Quotes text such as `1e3` too, which is a number in the YAML 1.2 that we read."""

        def ignore_aliases(self, data: object) -> bool:
            return True  # People delete cases, so none may refer to a part of another.

    Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?[0-9.]+([eE][-+]?[0-9]+)?$"), None)
    return yaml.dump(cases, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=120)
