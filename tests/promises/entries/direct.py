"""The entries for a program that has a loop of its own. With a journal, each request has a key."""

import json
from typing import ClassVar

from tests.promises.entries.base import ClientJob, Entry, given
from tests.promises.needs import Need, NoSense, Refused
from tests.support import chat_response
from toolrail import process_response

NO_RUN = NoSense("Each request stands alone. A client that sends one again gives it the same key.")
ALONE = {Need.RUN: NO_RUN, Need.SCOPE: NO_RUN, Need.CONVERSATION: NO_RUN}
ONE_CALL = {Need.TURN: NoSense("A request has one call.")}
NOWHERE_TO_WAIT = {Need.PAUSE: Refused("Without a journal, a call has nowhere to wait.", naming="approval|journal")}


class DirectJob(ClientJob):
    def send(self, calls, key):
        options = given({**self.who, "key": key if self.entry.executor.journal else None})
        results = self.execute(self.entry.executor, calls, options)
        return "\n".join(result.content for result in results), [each for result in results for each in result.pending]


class Direct(Entry):
    lacks: ClassVar = ALONE
    lacks_in_memory: ClassVar = NOWHERE_TO_WAIT | {Need.RECORD: NoSense("Nothing is kept once the request has ended.")}


class ProcessResponse(Direct):
    title = "`process_response`"

    class Job(DirectJob):
        is_call_by_call = False

        def execute(self, executor, calls, options):
            response = chat_response(*[(call.name, json.dumps(call.arguments)) for call in calls])
            return process_response(response, executor, **options)


class Execute(Direct):
    title = "`execute`"
    lacks: ClassVar = ALONE | ONE_CALL

    class Job(DirectJob):
        def execute(self, executor, calls, options):
            return [executor.execute(*calls, **options)]


class ExecuteAll(Direct):
    title = "`execute_all`"

    class Job(DirectJob):
        is_call_by_call = False

        def execute(self, executor, calls, options):
            return executor.execute_all(calls, **options)
