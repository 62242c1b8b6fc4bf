"""One simulation: workers, clients and people meet faults; then the faults stop, and everything must come to rest."""

import asyncio
import logging
import random
from contextvars import Context
from functools import partial
from unittest.mock import patch

from tests.simulation import seams
from tests.simulation.desk import Policy, open_desk
from tests.simulation.faults import Faults
from tests.simulation.model import Model
from tests.simulation.observer import CALLER, TIMEOUT, Observer
from tests.simulation.people import People
from tests.simulation.scheduler import CURRENT, Process, Scheduler
from toolrail import JournalError, NotFoundError, ProviderError
from toolrail.runtime.workers import start_thread

LONGEST = 3000
"""Seconds after which work that has not ended never will."""
_EXPECTED = (JournalError, ProviderError, NotFoundError, KeyboardInterrupt, asyncio.CancelledError)


def simulate(seed, world_class=None):
    """Play the schedule that `seed` stands for, and return its observer."""
    # On the main thread, each operation of the database would be handed to another.
    return start_thread(lambda: Context().run(_simulate, seed, world_class or World)).result()


def _simulate(seed, world_class):
    world, state = world_class(seed), random.getstate()
    random.seed(seed)  # The jitter of retries.
    try:
        with (
            seams.simulated(world.faults, world.processes),
            patch.multiple(logging.getLogger("toolrail"), handlers=[world.observer], propagate=False),
        ):
            world.scheduler.run_until_complete(world.play())
    finally:
        random.setstate(state)
        world.scheduler.close()
    return world.observer


class World:
    model_class, observer_class = Model, Observer

    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.scheduler, self.policy = Scheduler(chance), Policy.draw(chance)
        self.observer = self.observer_class(self.scheduler.time, people_needed=self.policy.people)
        self.faults = Faults(self.scheduler, chance, self.observer, self._replace)
        self.model, self.people = self.model_class(self), People(self)
        self.is_chaotic = True
        self.processes, self._agents, self._jobs = {}, {}, {}
        self._run_ids, self._keyed = [], {}
        self._approvers = chance.choice([0, 0, 0.5, 0.8])
        self.scheduler.set_exception_handler(lambda _, details: self.observer.require(False, "the loop fails", details))
        self.observer.note("policy", self.policy)

    def is_troubled(self):
        return self.is_chaotic and self.chance.random() < self.policy.trouble

    async def play(self):
        for _ in range(self.chance.choice([2, 3])):
            self._start_process()
        await self._chaos()
        self.is_chaotic = False
        self.faults.stop()
        self.observer.note("the faults stop")
        await self._come_to_rest()
        self.observer.finish()
        for process in self.processes.values():  # What the dead were doing must not linger into the next simulation.
            self.scheduler.resume(process)
        await self._quiet(everybody=True)

    async def _chaos(self):
        chance = self.chance
        openings = [self._begin_run] * chance.randint(1, 2) + [self._begin_keyed] * chance.randint(0, 2)
        actions = [self._resume] * 3 + [self._resend] * 3 + [self._attend] * 5 + [self._call_back, self._sweep]
        actions += chance.choice([[], [], [self._cancel], [self._undo] * 2, [self._interrupt] * 3])
        pauses = chance.choice([[0.002, 0.01, 0.05], [0, 0.01, 0.1, 1], [0, 0.02, 1, TIMEOUT + 1]])
        for action in openings + chance.choices(actions, k=chance.randint(6, 20)):
            for _ in range(chance.choice([1, 1, 2])):
                action()
            await asyncio.sleep(chance.choice(pauses))

    async def _come_to_rest(self):
        """Only what the journal calls resumable is resumed, as a worker would; a client retries a failed run."""
        observer = self.observer
        await self._quiet()
        await asyncio.sleep(TIMEOUT + 10)  # Deadlines pass, and what is to expire does.
        agent = await self._outside(partial(open_desk, self, has_approver=False))
        journal = agent.executor.journal
        for _ in range(80):
            while due := await self._outside(lambda: [*journal.resumable(), *journal.runs(status="failed")]):
                observer.require(self.scheduler.time() < LONGEST, "a run is resumed for ever", due[0].id)
                if observer.violations:
                    return
                for run in due:
                    self._resume(run.id)
                await self._quiet()
            for key in self._keyed:
                self._resend(key)
            await self._quiet()
            stored = await self._outside(journal.runs)
            pending = await self._outside(agent.executor.pending)
            if await self._outside(journal.resumable):
                continue
            for run in stored:
                if run.status == "paused":
                    observer.check_wait(run.id, [each.run_id for each in pending])
            if not pending or observer.violations:
                break
            for each in pending:
                self._in_thread(self.people.attend, each)
            await self._quiet()
        observer.require(not pending, "a call waits for ever", pending)
        for run in stored:
            observer.require(run.status != "paused", "a run never ends", run.id)
            self._resume(run.id)
        await self._quiet()
        events = await self._outside(lambda: list(journal.events()))
        observer.check_all(events, seams.stored_text(), is_redacted=bool(self.policy.middleware))

    # What can happen.

    def _begin_run(self):
        self._run_ids.append(run_id := f"run{len(self._run_ids)}")
        self._call("run", self.observer.returned, "Go.", run_id=run_id, caller=CALLER)

    def _resume(self, run_id=None):
        self._call("resume", self.observer.returned, run_id or self.chance.choice(self._run_ids))

    def _cancel(self):
        self._call("cancel", self.observer.returned, self.chance.choice(self._run_ids))

    def _undo(self):
        run_id = self.chance.choice(self._run_ids)
        self._call("undo", partial(self.observer.undone, run_id), run_id)

    def _begin_keyed(self):
        self._keyed[key := f"key{len(self._keyed)}"] = self.model.wish(self.chance.choice(self.model.names))
        self._resend(key)

    def _resend(self, key=None):
        if self._keyed:
            request = self._keyed[key := key or self.chance.choice([*self._keyed])]
            replied = partial(self.observer.replied, f"{CALLER}@{key}", request, sent_at=self.scheduler.time())
            self._call("execute", replied, request, key=key, caller=CALLER)

    def _attend(self):
        def attend(agent):
            if pending := agent.executor.pending():
                chosen = self.chance.choice(pending)
                self.scheduler.block(self.chance.choice([0, 0, 0.5, 4]))
                self.people.attend(agent, chosen)

        self._in_thread(attend)

    def _call_back(self):
        """A job that was started reports its result, whether or not toolrail is waiting for that yet."""
        keys = [key for key, tries in self.observer.attempts.items() for each in tries if each.name == "export"]
        if keys := [key for key in keys if self.observer.receipt_of(key)]:
            self._in_thread(self.people.call_back, self.chance.choice(keys))

    def _sweep(self):
        def sweep(agent):
            for run in agent.executor.journal.resumable():
                self.observer.returned(agent.resume(run.id))

        self._in_thread(sweep)

    def _interrupt(self):
        if jobs := [job for job, process in self._jobs.items() if not process.is_stopped]:
            job = self.chance.choice(jobs)
            self.observer.note("interrupt", self._jobs[job].name)
            job.cancel() if isinstance(job, asyncio.Task) else job.thread.interrupt()

    # Processes and their work.

    def _start_process(self):
        process = Process(f"worker{len(self.processes)}", self.chance.choice(["north", "south"]))
        self.processes[process.name] = process
        self._agents[process] = open_desk(self, has_approver=self.chance.random() < self._approvers)

    def _replace(self, process):
        if self._agents.pop(process, None):
            self._start_process()

    def _call(self, method, tell, *arguments, **options):
        """Call a method of some worker's agent or executor, or its async twin, and `tell` what it returns."""

        def call(agent, name):
            self.observer.note(name, arguments[0] if method != "execute" else options["key"], CURRENT.get().name)
            return getattr(agent.executor if method == "execute" else agent, name)(*arguments, **options)

        async def as_task(agent):
            tell(await call(agent, f"a{method}"))

        if self.chance.random() < 0.5:
            self._in_thread(lambda agent: tell(call(agent, method)))
        else:
            self._start(lambda agent: self.scheduler.create_task(as_task(agent)))

    def _in_thread(self, function, *arguments):
        self._start(lambda agent: self.scheduler.start_thread(partial(function, agent, *arguments)))

    def _start(self, start):
        process, context = self.chance.choice([*self._agents]), Context()
        context.run(CURRENT.set, process)
        job = context.run(start, self._agents[process])
        self._jobs[job] = process
        job.add_done_callback(self._ended)

    def _ended(self, job):
        self._jobs.pop(job)
        if not job.cancelled() and (error := job.exception()):
            self.observer.raised(error, is_expected=isinstance(error, _EXPECTED))

    async def _outside(self, function):
        return await asyncio.wrap_future(self.scheduler.start_thread(function))

    async def _quiet(self, *, everybody=False):
        """Wait until no live process has anything left to do."""
        give_up = self.scheduler.time() + LONGEST / 10
        while any(everybody or not process.is_dead for process in self.scheduler.busy()):
            if self.scheduler.time() > give_up:
                return self.observer.require(False, "work never ends")
            await asyncio.sleep(0.5)
        return None
