"""Asking a model for one turn, with no loop round it."""

import asyncio

from tests.formats.test_history import ASK
from tests.providers.loopback import Loopback
from tests.providers.sdks import address
from toolrail import Request, TextRetracted, make_model


def model_on(provider, server, api_key="x", name=None, **options):
    default, url = address(provider, server)
    return make_model(f"{provider}:{name}" if name else default, base_url=url, api_key=api_key, **options)


def respond(model, messages=(ASK,), **fields):
    return asyncio.run(model.respond(Request(list(messages), **fields)))


def seen(provider, *, api_key="x", name=None, **fields):
    """The one request that was sent."""
    with Loopback(["Hi."]) as server:
        assert respond(model_on(provider, server, api_key, name), **fields).text == "Hi."
    (request,) = server.requests
    return request


class Listener:
    def __init__(self):
        self.heard, self.shown, self.events = "", "", []
        self.fields = {"on_text": self.on_text, "on_event": self.on_event}

    async def on_text(self, text):
        self.heard += text
        self.shown += text

    async def on_event(self, event):
        self.events.append(event)
        if isinstance(event, TextRetracted):
            assert self.shown.endswith(event.text)
            self.shown = self.shown.removesuffix(event.text)
