"""Follows docs/tutorial.md as a reader would: saves each file, types each command, and compares what it prints."""

import os
import re
import shlex
import signal
import subprocess
from contextlib import contextmanager

from tests.support import ROOT

PAGE = (ROOT / "docs/tutorial.md").read_text()
FILE = re.compile(r'(?ms)\(\.\./(examples/tutorial/\w+\.py)\).*?^```(python|diff) title="([\w.]+)"\n(.*?)^```$')
TERMINAL = re.compile(r"(?ms)^```console\n(.*?)^```$")
PROCESS_ID = re.compile(r"(?<=kill -9 )\d+")


def patched(text, diff):
    for hunk in diff.split("@@\n"):
        lines = hunk.splitlines()
        old = "".join(f"{line[1:]}\n" for line in lines if not line.startswith("+"))
        new = "".join(f"{line[1:]}\n" for line in lines if not line.startswith("-"))
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    return text


class Reader:
    """Works in `folder`, with the `python` and `toolrail` that are in the folder `programs`."""

    def __init__(self, folder, programs):
        self.folder = folder
        self.environment = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}

    def follow(self, use_console):
        """Do the whole tutorial. `use_console` gets the console's link, while the server runs."""
        for section in PAGE.split("\n## "):
            for example, kind, name, text in FILE.findall(section):
                path = self.folder / name
                path.write_text(text if kind == "python" else patched(path.read_text(), text))
                assert path.read_text() == (ROOT / example).read_text()
            for entry in re.split(r"(?m)^\$ ", "".join(TERMINAL.findall(section)))[1:]:
                command, shown = entry.split("\n", 1)
                if PROCESS_ID.search(shown):
                    self._kill(command, shown)
                elif command.startswith("toolrail serve"):
                    self._serve(command, shown, use_console)
                else:
                    self._run(command, shown)

    @contextmanager
    def _start(self, command):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(shlex.split(command), cwd=self.folder, env=self.environment, **output) as process:
            try:
                yield process
            finally:
                process.kill()

    def _run(self, command, shown):
        with self._start(command) as process:
            printed = process.stdout.read()
            assert printed == shown, f"{command} printed:\n{printed}"
            assert process.wait() == 0

    def _kill(self, command, shown):
        with self._start(command) as process:
            assert process.stdout.readline() == PROCESS_ID.sub(str(process.pid), shown)
            process.kill()
            assert process.wait() == -signal.SIGKILL

    def _serve(self, command, shown, use_console):
        with self._start(f"{command} --port 0 --log-level error") as server:
            printed = "".join(server.stdout.readline() for _ in shown.splitlines())
            assert re.sub(r"key=\S+", "key=…", re.sub(r":\d+", ":8000", printed)) == shown, printed
            use_console(printed.split()[-1])
            server.send_signal(signal.SIGINT)
            server.communicate()
