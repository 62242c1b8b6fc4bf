"""Crashes, freezes, outages and slow or lost answers, at any operation of the journal and inside any tool."""

from contextvars import Context

from tests.simulation.scheduler import CURRENT

KINDS = ("crash", "freeze", "slow", "lost", "outage")


class Faults:
    """Each simulation has its own mix, since a fault that is always there hides what the others would find."""

    def __init__(self, scheduler, chance, observer, on_crash, *, density):
        self._scheduler, self._chance, self._observer, self._on_crash = scheduler, chance, observer, on_crash
        rates = {kind: density * chance.choice([0, 0, 0.002, 0.01]) for kind in KINDS}
        self._at_journal = {kind: rate for kind, rate in rates.items() if rate}
        # A tool has few moments, and they matter most.
        self._in_tool = {kind: 5 * rates[kind] for kind in ("crash", "freeze") if rates[kind]}
        self._outage_ends = 0.0

    def stop(self):
        self._at_journal = self._in_tool = {}

    def strike(self, *, at_journal=False):
        """Let a fault befall the current process, or none. At the journal, returns True if the way there fails."""
        scheduler, process = self._scheduler, CURRENT.get()
        kind = self._draw(self._at_journal if at_journal else self._in_tool) if process else None
        seconds = self._chance.choice([0.05, 1, 4, 9]) if kind in ("freeze", "slow", "outage") else 0
        if kind:
            self._observer.fault(kind, process.name, seconds)
        if kind == "crash":
            process.is_stopped = process.is_dead = True
            self._outside(0, self._on_crash, process)
        elif kind == "freeze":
            process.is_stopped = True
            self._outside(seconds, scheduler.resume, process)
        elif kind == "outage":
            self._outage_ends = max(self._outage_ends, scheduler.time() + seconds)
        if at_journal:
            scheduler.block(seconds if kind == "slow" else scheduler.jitter())
        return kind == "lost" or (process is not None and scheduler.time() < self._outage_ends)

    def _draw(self, rates):
        for kind, rate in rates.items():
            if self._chance.random() < rate:
                return kind
        return None

    def _outside(self, seconds, function, *arguments):
        self._scheduler.call_later(seconds, function, *arguments, context=Context())
