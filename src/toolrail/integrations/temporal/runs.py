"""Handing runs to workers, and waiting for them."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import count
from typing import Any, TypeVar, Unpack

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode, TLSConfig

from toolrail.agent import Agent, Answers, Run, RunOptions, RunSession, replies_of, run_id_of
from toolrail.errors import IncompleteRunError, NotFoundError, ToolrailError, UsageError
from toolrail.integrations.temporal.workflow import RunWorkflow
from toolrail.journal import rights
from toolrail.journal.records import RunRecord
from toolrail.journal.store import Journal
from toolrail.runtime.backends import LOOP, THREAD, run_sync
from toolrail.utils.checks import require, require_known_options

T = TypeVar("T")

MAX_WAIT_SECONDS = 5
POLL_SECONDS = 0.25
_POLLS_PER_CHECK = 20
"""How often `join` asks Temporal whether anybody is still to work on the run."""
_STOPPED = (WorkflowExecutionStatus.CANCELED, WorkflowExecutionStatus.TERMINATED, WorkflowExecutionStatus.FAILED)


class TemporalUnavailableError(ToolrailError):
    """Temporal cannot be reached, or has refused a request."""


class TemporalRuns:
    """The workers on one task queue, which all run the same agent. It connects on first use, from any thread or loop.

    A run's workflow has the id `TASK_QUEUE/RUN_ID`. Cancelling it in Temporal only stops the work, and the run is then
    yours to resume or cancel.

    Args:
        address: Temporal's `HOST:PORT`.
        namespace: Temporal's namespace.
        task_queue: The queue that the workers listen on. Give each agent its own.
        tls: True trusts the system's authorities; a `TLSConfig` gives your own, or a client certificate.
        api_key: It switches TLS on, so that it is never sent in the clear.
    """

    def __init__(
        self,
        address: str,
        *,
        namespace: str = "default",
        task_queue: str = "toolrail",
        tls: bool | TLSConfig = False,
        api_key: str | None = None,
    ) -> None:
        host, _, port = address.rpartition(":")
        require(host and "/" not in host and port.isdecimal(), "Temporal's address is HOST:PORT, as in localhost:7233")
        require(namespace and task_queue, "Temporal's namespace and task queue cannot be empty")
        self.address, self.namespace, self.task_queue = address, namespace, task_queue
        self._tls, self._api_key = tls or bool(api_key), api_key or None
        self._client: Client | None = None

    def start(self, agent: Agent[T], prompt: str, **options: Unpack[RunOptions]) -> Run[T]:
        """Store a run and hand it to a worker. If Temporal is away, the error's `run` is stored, and can be resumed."""
        return run_sync(THREAD.resolve(self.astart(agent, prompt, **options)))  # type: ignore[no-any-return]

    async def astart(self, agent: Agent[T], prompt: str, **options: Unpack[RunOptions]) -> Run[T]:
        """`start`, for async callers."""
        require(not options.get("deps"), "deps cannot travel to a worker: it makes its own, from the run's caller")
        journal_of(agent)
        return await self._hand_over(await agent.acreate(prompt, **options))

    def resume(self, agent: Agent[T], run: Run[T] | str, **answers: Unpack[Answers]) -> Run[T]:
        """Record a person's answers, and have a worker resume the run."""
        return run_sync(THREAD.resolve(self.aresume(agent, run, **answers)))  # type: ignore[no-any-return]

    async def aresume(self, agent: Agent[T], run: Run[T] | str, **answers: Unpack[Answers]) -> Run[T]:
        """`resume`, for async callers."""
        journal_of(agent)
        require_known_options("resume()", answers, Answers.__annotations__)
        session = await RunSession.open(agent.settings, run_id_of(run), LOOP)
        await session.decide(replies_of(answers), answers.get("by"))
        await session.reopen()
        return await self._hand_over(session.snapshot())

    def join(self, agent: Agent[T], run: Run[T] | str, *, timeout: float | None = None) -> Run[T]:
        """Wait until the run has ended or waits for a person. `TimeoutError` leaves it running.

        Raises `IncompleteRunError` if its workflow was cancelled or terminated in Temporal.
        """
        return run_sync(THREAD.resolve(self.ajoin(agent, run, timeout=timeout)))  # type: ignore[no-any-return]

    async def ajoin(self, agent: Agent[T], run: Run[T] | str, *, timeout: float | None = None) -> Run[T]:
        """`join`, for async callers."""
        run_id, polls = run_id_of(run), count(1)
        async with asyncio.timeout(timeout):
            while True:
                rested = await self._at_rest(agent, run_id)
                if rested is not None:
                    return rested
                if next(polls) % _POLLS_PER_CHECK == 0:
                    await self._require_workflow(agent, run_id)
                await asyncio.sleep(POLL_SECONDS)

    async def publish_keys(self, agent: Agent[Any], holders: Iterable[rights.Holder]) -> None:
        """Tell the workers which keys the service has now, and what each may do."""
        await LOOP.blocking(partial(rights.publish_keys, journal_of(agent).marks, self.task_queue, holders))

    async def wake(self, run_id: str) -> None:
        """Make sure that a worker looks at this stored run, as it now stands. Harmless to repeat."""
        async with self.connection() as client:
            await client.start_workflow(
                RunWorkflow.run, run_id, id=self.workflow_id(run_id), task_queue=self.task_queue, start_signal="wake"
            )

    async def check(self) -> None:
        """Raise unless Temporal answers, and has the namespace."""
        async with self.connection() as client:
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=self.namespace))

    async def is_up(self) -> bool:
        """Tell whether `check` passes."""
        try:
            await self.check()
        except TemporalUnavailableError:
            return False
        return True

    def workflow_id(self, run_id: str) -> str:
        """Give the name under which Temporal's own tools show a run."""
        return f"{self.task_queue}/{run_id}"

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Client]:
        """Lend Temporal's client for one request. Any failure of it is a `TemporalUnavailableError`."""
        away = f"Temporal at {self.address} is unavailable"
        try:
            async with asyncio.timeout(MAX_WAIT_SECONDS):
                self._client = self._client or await Client.connect(
                    self.address, namespace=self.namespace, tls=self._tls, api_key=self._api_key
                )
                yield self._client
        except TimeoutError as error:
            raise TemporalUnavailableError(f"{away}: no answer in {MAX_WAIT_SECONDS} seconds.") from error
        except (RPCError, RuntimeError) as error:  # The SDK has no class of its own for a failure to connect.
            raise TemporalUnavailableError(f"{away}: {error}") from error

    async def _hand_over(self, run: Run[T]) -> Run[T]:
        try:
            await self.wake(run.id)
        except TemporalUnavailableError as error:
            error.run = run
            raise
        return run

    async def _at_rest(self, agent: Agent[T], run_id: str) -> Run[T] | None:
        journal = journal_of(agent)
        record = await LOOP.blocking(partial(stored_run, journal, run_id))
        if record.status == "running" or (record.status == "paused" and record.is_due(journal.now())):
            return None
        if record.status == "failed" and await self._status(run_id) is WorkflowExecutionStatus.RUNNING:
            return None  # It was resumed, and has no new step yet.
        run: Run[T] = await agent.aget(run_id)
        return run if run.status == record.status else None

    async def _require_workflow(self, agent: Agent[T], run_id: str) -> None:
        with suppress(TemporalUnavailableError):  # The workers may be getting on all the same.
            if await self._status(run_id) in _STOPPED:
                error = IncompleteRunError(
                    f"The workflow of run {run_id} was stopped in Temporal. Resume or cancel the run."
                )
                error.run = (await RunSession.open(agent.settings, run_id, LOOP)).snapshot()
                raise error

    async def _status(self, run_id: str) -> WorkflowExecutionStatus | None:
        async with self.connection() as client:
            try:
                description = await client.get_workflow_handle(self.workflow_id(run_id)).describe()
            except RPCError as error:
                if error.status is RPCStatusCode.NOT_FOUND:
                    return None
                raise
        return description.status


def journal_of(agent: Agent[Any]) -> Journal:
    if agent.executor.journal is None:
        raise UsageError("Runs on Temporal need a journal that clients and workers share: pass journal= or --journal.")
    return agent.executor.journal


def stored_run(journal: Journal, run_id: str) -> RunRecord:
    run = journal.run(run_id)
    if run is None:
        raise NotFoundError(f"The journal has no run {run_id!r}.")
    return run
