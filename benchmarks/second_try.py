"""How often a real model mends a refused call: python -m benchmarks.second_try URL [--log FILE]

URL is a Chat Completions server, such as http://127.0.0.1:8080/v1. Each library runs its own loop. A relay answers its
first request with a call that has one slip, and passes up to two more requests on to the model. A case is `right` if
the function ran with exactly the arguments that were asked for, `wrong` if it ran with others, and otherwise `none`.
With --log, each result is kept, and a run that was stopped resumes.
"""

import argparse
import inspect
import json
import os
import threading
from collections import Counter
from contextlib import suppress
from functools import wraps
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import Request, urlopen

from pydantic_core import to_jsonable_python

from benchmarks.peers import NO_TELEMETRY
from benchmarks.slips import REQUESTS, slips

TRIES = 2


class Relay(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        server = self.server
        server.requests += 1
        if server.requests == 1:
            function = dict(zip(("name", "arguments"), server.planted, strict=True))
            answer = completion("tool_calls", tool_calls=[{"id": "call_1", "type": "function", "function": function}])
        elif server.ran or server.requests > 1 + TRIES:
            answer = completion("stop", content="Done.")
        else:
            request = Request(f"{server.upstream}/chat/completions", body, {"content-type": "application/json"})
            with urlopen(request) as response:
                answer = response.read()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *args):
        pass


def completion(finish_reason, **message):
    choice = {"index": 0, "finish_reason": finish_reason, "message": {"role": "assistant", **message}}
    return json.dumps(
        {"id": "1", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}
    ).encode()


def with_toolrail(function, prompt, url):
    from toolrail import Agent

    Agent("openai-chat:m", [function], base_url=url, api_key="none").run(prompt)


def with_pydantic_ai(function, prompt, url):
    from pydantic_ai import Agent, UnexpectedModelBehavior
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=url, api_key="none"))
    with suppress(UnexpectedModelBehavior):  # Out of retries.
        Agent(model, tools=[function], retries=TRIES).run_sync(prompt)


LIBRARIES = {"toolrail": with_toolrail, "pydantic-ai": with_pydantic_ai}


def run_case(relay, library, request, planted):
    relay.planted, relay.requests, relay.ran = planted, 0, []

    @wraps(request.function)
    def function(**arguments):
        bound = inspect.signature(request.function).bind(**arguments)
        bound.apply_defaults()
        relay.ran.append(to_jsonable_python(dict(bound.arguments)))
        return "ok"

    LIBRARIES[library](function, request.prompt, f"http://127.0.0.1:{relay.server_port}/v1")
    outcome = "none" if not relay.ran else "right" if relay.ran == [request.right] else "wrong"
    return {"outcome": outcome, "ran": relay.ran}


def report(results):
    kinds = dict.fromkeys(result["slip"] for result in results)
    for library in dict.fromkeys(result["library"] for result in results):
        print(library)
        for kind in *kinds, "all":
            counts = Counter(r["outcome"] for r in results if r["library"] == library and kind in (r["slip"], "all"))
            print(f"  {kind:28}{counts['right']:4} right{counts['wrong']:4} wrong{counts['none']:4} none")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url")
    parser.add_argument("--log", type=Path, default=Path(os.devnull))
    parser.add_argument("--libraries", nargs="*", default=list(LIBRARIES), help="with none, only report the log")
    options = parser.parse_args()
    os.environ.update(NO_TELEMETRY)
    relay = ThreadingHTTPServer(("127.0.0.1", 0), Relay)
    relay.upstream = options.url
    threading.Thread(target=relay.serve_forever, daemon=True).start()
    with options.log.open("a+", buffering=1) as log:
        log.seek(0)
        results = [json.loads(line) for line in log]
        for request in REQUESTS:
            for library in options.libraries:
                for kind, planted in slips(request).items():
                    case = {"library": library, "tool": request.function.__name__, "slip": kind}
                    if not any(case.items() <= result.items() for result in results):
                        results.append(case | run_case(relay, library, request, planted))
                        print(json.dumps(results[-1]), file=log)
    report(results)


if __name__ == "__main__":
    main()
