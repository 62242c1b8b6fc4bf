"""toolrail beside its peers and the floor, in one run: python -m benchmarks.peers [SECTION ...] [--peers a,b]

Each library runs each section in a process of its own. Models are scripted, in the process or on loopback.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
from collections import defaultdict

from benchmarks.peer_drivers import PEERS
from benchmarks.sections import SECTIONS

NO_TELEMETRY = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "PYDANTIC_AI_NO_BANNER": "1",
    "OTEL_SDK_DISABLED": "true",
    "DO_NOT_TRACK": "1",
}
ROUNDS = 3
"""Of toolrail and the floor, and of each row's fastest peer: in turns, so that a noisy moment favours none."""


def measure(section, name):
    command = [sys.executable, "-m", "benchmarks.peers", section, "--peers", name, "--child"]
    child = subprocess.run(command, env=os.environ | NO_TELEMETRY, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(child.stdout.splitlines()[-1])


def rivals(figures):
    return sorted((figure, name) for name, figure in figures.items() if name not in ("floor", "toolrail"))


def compare(section, names):
    """{row: {library: its least figure}}"""
    rows = defaultdict(dict)
    for _ in range(ROUNDS):
        for name in names:
            for row, figure in measure(section, name).items():
                rows[row][name] = min(figure, rows[row].get(name, figure))
        names = ["floor", "toolrail", *{name for figures in rows.values() for _, name in rivals(figures)[:1]}]
    return rows


def report(row, figures):
    ours, floor, others = figures["toolrail"], figures["floor"], rivals(figures)
    lead = f"; {others[0][0] / ours:.2f} x as fast as {others[0][1]}" if others else ""
    print(f"{row}\n  toolrail {ours:.4g}, floor {floor:.4g}: {ours / floor:.2f} x floor{lead}")
    print("  " + ", ".join(f"{name} {figure:.4g}" for figure, name in others), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS), help=" ".join(SECTIONS))
    parser.add_argument("--peers", default=",".join(PEERS))
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    for section in options.sections:
        if options.child:
            print(json.dumps(asyncio.run(SECTIONS[section](PEERS[options.peers]))))
        else:
            for row, figures in compare(
                section, dict.fromkeys(["floor", "toolrail", *options.peers.split(",")])
            ).items():
                report(row, figures)


if __name__ == "__main__":
    main()
