"""Wakes the executor's `on_pending` when a call may have started to wait. The notice itself is in the journal."""

from toolrail.execution.call import Call, Handler, Outcome, Suspended, is_unknown
from toolrail.execution.settings import BoundTool


def wrap(inner: Handler, tool: BoundTool) -> Handler:
    notifier = tool.settings.notifier
    if not (notifier and tool.is_tracked):
        return inner

    async def notify(call: Call) -> Outcome:
        outcome = await inner(call)
        may_wait = isinstance(outcome, Suspended) or is_unknown(outcome) or outcome.details.in_doubt
        if may_wait and (journal := call.context.storage.journal):
            notifier.wake(journal)
        return outcome

    return notify
