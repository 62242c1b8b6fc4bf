"""The `toolrail` command: parse, call, print."""

import logging
import os
import sys

from cyclopts import App, Parameter

from toolrail.cli.terminal import LogFormatter, prepare_streams, printable
from toolrail.errors import ToolrailError

# Without `negative=()`, each flag would get a `--no-` twin, and each list an `--empty-` one.
app = App(
    name="toolrail",
    help="Plain Python functions in, safe LLM tool calls out.",
    default_parameter=Parameter(negative=()),
)

# By import path, so that a command loads only what it needs.
app.command("toolrail.cli.tools:schema", name="schema", help="Print the definitions that a model is given.")
app.command("toolrail.cli.tools:call", name="call", help="Run one tool, as a model's call would.")
app.command("toolrail.cli.tools:lint", name="lint", help="Check tools against each provider's rules, offline.")
app.command("toolrail.cli.chat:chat", name="chat", help="Talk to a model that has the tools.")
app.command("toolrail.cli.eval:eval_cases", name="eval", help="Measure how often a model makes the right calls.")
app.command("toolrail.cli.runs:app", name="runs", help="Look at stored runs, and decide on pending calls.")
app.command("toolrail.cli.switch:disable", name="disable", help="Switch a tool off everywhere, or list what is off.")
app.command("toolrail.cli.switch:enable", name="enable", help="Switch a tool on again.")
app.command("toolrail.cli.audit:audit", name="audit", help="Print who asked, decided and ran what.")
app.command("toolrail.cli.erase:erase", name="erase", help="Remove the content of a caller, tenant or conversation.")
app.command("toolrail.cli.policy_trial:app", name="policy", help="Try a policy file on the calls in the audit.")
app.command("toolrail.cli.serve:serve", name="serve", help="Serve the tools: HTTP API, web console and MCP.")
app.command("toolrail.cli.gateway:mcp", name="mcp", help="Serve the tools to an MCP client over stdio.")
app.command("toolrail.cli.gateway:lock", name="lock", help="Show and accept what has changed in imported tools.")
app.command("toolrail.cli.worker:worker", name="worker", help="Work on runs that Temporal hands out.")


def main() -> None:
    prepare_streams()
    handler = logging.StreamHandler()
    handler.setLevel(logging.WARNING)
    handler.setFormatter(LogFormatter())
    logging.lastResort = handler
    try:
        app()
    except ToolrailError as error:
        print(f"toolrail: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
