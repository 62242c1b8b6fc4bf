import json
import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support import require


def installed_packages():
    """The `node_modules` whose programs are on PATH."""
    folders = (Path(entry).parent for entry in os.get_exec_path() if entry.endswith("node_modules/.bin"))
    return next((folder for folder in folders if (folder / "@ag-ui").exists() and (folder / "ai").exists()), None)


@pytest.fixture
def npm_client(server, request):
    """Starts one of the scripts here as a caller, in a new conversation, and gives a function that commands it."""
    require(shutil.which("node") and installed_packages(), "needs node, and ai and @ag-ui/client from npm")
    environment = os.environ | {"NODE_PATH": str(installed_packages())}

    def start(script, caller, server=server, conversation=request.node.nodeid):
        arguments = ["node", Path(__file__).with_name(script), server.url, f"{caller}-key", conversation]
        node = stack.enter_context(
            subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, text=True)
        )
        stack.callback(node.kill)

        def send(**command):
            print(json.dumps(command), file=node.stdin, flush=True)
            return json.loads(node.stdout.readline())

        return send

    with ExitStack() as stack:
        yield start
