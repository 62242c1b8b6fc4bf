"""One simulation: workers, clients and people meet faults; then the faults stop, and everything must come to rest."""

import asyncio
import logging
import random
from contextvars import Context
from functools import partial
from unittest.mock import patch

from tests.simulation import seams
from tests.simulation.books import Books
from tests.simulation.desk import Policy, open_desk
from tests.simulation.facts import CALLER, TIMEOUT, prompt_for
from tests.simulation.faults import Faults
from tests.simulation.model import Model
from tests.simulation.observer import LogWatcher, Observer
from tests.simulation.people import People
from tests.simulation.scheduler import CURRENT, Process, Scheduler
from toolrail import ConversationBusyError, JournalError, NotFoundError, ProviderError
from toolrail.agent.background.receipts import ReceiptSweeper
from toolrail.runtime.workers import start_thread

LONGEST = 3000
"""Seconds after which work that has not ended never will."""
_REFUSALS = (ConversationBusyError, NotFoundError)
_EXPECTED = (*_REFUSALS, JournalError, ProviderError, KeyboardInterrupt, asyncio.CancelledError)


def simulate(seed, *, is_short=False):
    """Play the schedule that `seed` stands for, and return its observer.

    A short one has one run or keyed call and few actions, and meets faults three times as often.
    """
    # On the main thread, each operation of the database would be handed to another.
    return start_thread(lambda: Context().run(_simulate, seed, is_short)).result()


def _simulate(seed, is_short):
    world, state = World(seed, is_short), random.getstate()
    random.seed(seed)  # The jitter of retries.
    try:
        with (
            seams.simulated(world.faults, world.processes),
            patch.multiple(logging.getLogger("toolrail"), handlers=[LogWatcher(world.observer)], propagate=False),
        ):
            world.scheduler.run_until_complete(world.play())
    finally:
        random.setstate(state)
        world.scheduler.close()
    return world.observer


class World:
    def __init__(self, seed, is_short):
        self._is_short = is_short
        self.chance = chance = random.Random(seed)
        self.scheduler, self.policy = Scheduler(chance), Policy.draw(chance)
        self.observer = Observer(self.scheduler.time, people_needed=self.policy.people)
        self.faults = Faults(self.scheduler, chance, self.observer, self._replace, density=3 if is_short else 1)
        self.model, self.people = Model(self), People(self)
        self.books = Books(self)
        self.is_chaotic = True
        self.processes, self._agents, self._jobs = {}, {}, {}
        self._roots = {}  # The run or the keyed call of each job that is for only one.
        self._conversations, self._keyed = {}, {}  # Each run's conversation, and each key's call.
        self._waiting_keys = set()  # The keyed calls whose clients were last told to wait.
        self._approvers = chance.choice([0, 0, 0.5, 0.8])
        self.scheduler.set_exception_handler(lambda _, details: self.observer.require(False, "the loop fails", details))
        self.observer.note("policy", self.policy)

    def is_troubled(self):
        return self.is_chaotic and self.chance.random() < self.policy.trouble

    def conversation_of(self, root):
        """Name the conversation of a run. A keyed call, or a run that has none, stands for itself."""
        return self._conversations.get(root) or root

    async def play(self):
        for _ in range(self.chance.choice([2, 3])):
            self._start_process()
        await self._chaos()
        self.is_chaotic = False
        self.faults.stop()
        self.observer.note("the faults stop")
        await self._quiet()
        await asyncio.sleep(TIMEOUT + 10)  # Deadlines pass, and what is to expire does.
        agent = await self._outside(partial(open_desk, self, has_approver=False))
        await self._come_to_rest(agent)
        if self.chance.random() < 0.3 and not self.observer.violations:
            self._try_again()
            await self._quiet()
            await self._come_to_rest(agent)
        if not self.observer.violations:
            await self._judge(agent.executor.journal)
        self.observer.is_watching = False
        for process in self.processes.values():  # What the dead were doing must not linger into the next simulation.
            self.scheduler.resume(process)
        await self._quiet(everybody=True)

    async def _chaos(self):
        chance = self.chance
        openings = [self._begin_run] * chance.randint(1, 2) + [self._begin_keyed] * chance.randint(0, 2)
        actions = [self._resume] * 3 + [self._resend] * 3 + [self._attend] * 5 + [self._call_back, self._sweep]
        actions += chance.choice([[], [self._try_again]])
        actions += chance.choice([[], [self._read_receipts] * 2])
        actions += chance.choice([[], [], [self._cancel], [self._undo] * 2, [self._interrupt] * 3])
        pauses = chance.choice([[0.002, 0.01, 0.05], [0, 0.01, 0.1, 1], [0, 0.02, 1, TIMEOUT + 1]])
        later = chance.choices(actions, k=chance.randint(6, 20))
        if self._is_short:
            chance.choice([self._begin_run, self._begin_run, self._begin_keyed])()
            openings, later = [], later[:5]
            await asyncio.sleep(chance.choice(pauses))
        for action in openings + later:
            for _ in range(chance.choice([1, 1, 2])):
                action()
            await asyncio.sleep(chance.choice(pauses))

    async def _come_to_rest(self, agent):
        """Only what the journal calls resumable is resumed, as a worker would; a client retries a failed run."""
        observer, journal = self.observer, agent.executor.journal
        for _ in range(80):
            self._read_receipts()
            await self._quiet()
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
                    observer.require(run.id in (each.run_id for each in pending), "a run is stuck", run.id)
            if observer.violations or not (pending or self._waiting_keys):  # What a key waits for may just expire.
                break
            # Often only a part of a plan is decided before its script goes on.
            for each in self.chance.sample(pending, self.chance.choice([len(pending), (len(pending) + 1) // 2])):
                self._in_thread(self.people.attend, each)
            await self._quiet()
        observer.require(not pending, "a call waits for ever", pending)
        observer.require(not self._waiting_keys, "a keyed call never ends", self._waiting_keys)
        for run in stored:
            observer.require(run.status != "paused", "a run never ends", run.id)

    async def _judge(self, journal):
        for run in await self._outside(journal.runs):
            self._resume(run.id)  # It has ended, so this must only say how.
        await self._quiet()
        events = await self._outside(lambda: list(journal.events()))
        self.observer.check_all(events, seams.stored_text, is_redacted=bool(self.policy.middleware))

    # What can happen.

    def _begin_run(self):
        self._send("Go.", f"talk{len(self._conversations)}" if self.chance.random() < 0.8 else None)

    def _try_again(self, run_id=None):
        """The user writes again, however the latest run has ended, and even if it has not."""
        conversation = self._conversations[run_id or self._some_run()]
        if conversation:
            self.observer.superseded.update(each for each, its in self._conversations.items() if its == conversation)
            self._send("Try again.", conversation)

    def _send(self, words, conversation):
        run_id = f"run{len(self._conversations)}"
        if conversation and any(self._conversations.get(root) == conversation for root in self._roots.values()):
            self.observer.superseded.add(run_id)  # A message that is still on its way may come after this one.
        self._conversations[run_id] = conversation
        self.observer.sending(run_id, conversation)
        options = {"run_id": run_id, "conversation": conversation, "system_prompt": prompt_for("This is", run_id)}
        self._call("run", run_id, self.observer.returned, prompt_for(words, run_id), caller=CALLER, **options)

    def _some_run(self):
        if not self._conversations:
            self._begin_run()
        return self.chance.choice([*self._conversations])

    def _resume(self, run_id=None):
        run_id = run_id or self._some_run()
        self._call("resume", run_id, self.observer.returned, run_id)

    def _cancel(self):
        run_id = self._some_run()
        self.observer.stopped.add(run_id)
        self._call("cancel", run_id, self.observer.returned, run_id)

    def _undo(self):
        run_id = self._some_run()
        self.observer.stopped.add(run_id)
        self._call("undo", run_id, partial(self.observer.undone, run_id), run_id)

    def _begin_keyed(self):
        key = f"key{len(self._keyed)}"
        self._keyed[key] = self.model.call(self.model.wish(self.chance.choice(self.model.names), key))
        self._resend(key)

    def _resend(self, key=None):
        if self._keyed:
            key = key or self.chance.choice([*self._keyed])
            request, stored_key = self._keyed[key], f"{CALLER}@{key}"
            sent_at = self.scheduler.time()

            def replied(result):
                (self._waiting_keys.add if result.pending else self._waiting_keys.discard)(key)
                self.observer.replied(stored_key, request, result, sent_at)

            self._call("execute", stored_key, replied, request, key=key, caller=CALLER)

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

    def _read_receipts(self):
        """A worker settles the transactions that nobody has come back for."""

        async def no_deps(caller, tenant):
            return None

        if self.observer.seen["opens the books"]:
            self._start(lambda agent: self.scheduler.create_task(ReceiptSweeper(agent.executor, no_deps).sweep()))

    def _interrupt(self):
        if jobs := [job for job, process in self._jobs.items() if not process.is_stopped]:
            job = self.chance.choice(jobs)
            self.observer.note("interrupt", self._jobs[job].name)
            # A person or a sweep may be at work on any run.
            self.observer.stopped.update([self._roots[job]] if job in self._roots else self._conversations)
            job.cancel() if isinstance(job, asyncio.Task) else job.thread.interrupt()

    # Processes and their work.

    def _start_process(self):
        process = Process(f"worker{len(self.processes)}", self.chance.choice(["north", "south"]), self)
        self.processes[process.name] = process
        self._agents[process] = open_desk(self, has_approver=self.chance.random() < self._approvers)

    def _replace(self, process):
        if self._agents.pop(process, None):
            self._start_process()

    def _call(self, method, root, tell, *arguments, **options):
        """Call a method of some worker's agent or executor, or its async twin, and `tell` what it returns."""

        def call(agent, name):
            self.observer.note(name, root, CURRENT.get().name)
            return getattr(agent.executor if method == "execute" else agent, name)(*arguments, **options)

        async def as_task(agent):
            tell(await call(agent, f"a{method}"))

        if self.chance.random() < 0.5:
            job = self._in_thread(lambda agent: tell(call(agent, method)))
        else:
            job = self._start(lambda agent: self.scheduler.create_task(as_task(agent)))
        self._roots[job] = root

    def _in_thread(self, function, *arguments):
        return self._start(lambda agent: self.scheduler.start_thread(partial(function, agent, *arguments)))

    def _start(self, start):
        process, context = self.chance.choice([*self._agents]), Context()
        context.run(CURRENT.set, process)
        job = context.run(start, self._agents[process])
        self._jobs[job] = process
        job.add_done_callback(self._ended)
        return job

    def _ended(self, job):
        self._jobs.pop(job)
        root = self._roots.pop(job, None)
        error = None if job.cancelled() else job.exception()
        if error:
            self.observer.raised(error, is_expected=isinstance(error, _EXPECTED))
        if isinstance(error, ProviderError) and root and self.is_chaotic and self.chance.random() < 0.6:
            self._try_again(root)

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
