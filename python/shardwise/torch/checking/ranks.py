"""Simulated ranks: threads that take turns, so that every run is the same."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class Stuck(RuntimeError):
    """A rank waits for what no other will do. On a cluster it would hang."""


class Unsimulated(RuntimeError):
    """The checked code needs something that simulated ranks lack."""


class _Identity(threading.local):
    rank: int | None = None


class Ranks:
    """One rank runs at a time, until it ends or must wait for another."""

    def __init__(self) -> None:
        self.identity = _Identity()
        self.rank_reads = 0  # What is worked out while this stands still is alike on all ranks.
        self.collectives: list[str] = []  # Those of rank 0 in the last run.
        self._threads: list[tuple[threading.Thread, threading.Semaphore]] = []
        self._job: Callable[[int], None] | None = None
        self._waiting: dict[int, Callable[[], bool]] = {}
        self._errors: dict[int, BaseException] = {}
        self._meetings: defaultdict[Hashable, dict[int, Any]] = defaultdict(dict)
        self._met: Counter[Hashable] = Counter()
        self._finished = threading.Semaphore(0)
        self._is_interrupted = False

    @property
    def rank(self) -> int:
        self.rank_reads += 1
        return self.identity.rank or 0

    def drive(self, work: Callable[[], T]) -> T:
        """Runs `work` on a thread of its own, which has none of the caller's modes and caches."""
        try:
            with ThreadPoolExecutor(1) as driver:
                try:
                    return driver.submit(work).result()
                finally:
                    self._is_interrupted = True
        finally:
            if not self._waiting and self._job is None:
                for thread, turn in self._threads:
                    turn.release()
                    thread.join()

    def stop_if_interrupted(self) -> None:
        if self._is_interrupted:
            raise KeyboardInterrupt

    def run(self, count: int, job: Callable[[int], None]) -> tuple[int, BaseException] | None:
        """Runs `job(rank)` on each rank, and returns the first rank that failed, with its error."""
        self.stop_if_interrupted()
        for rank in range(len(self._threads), count):
            turn = threading.Semaphore(0)
            thread = threading.Thread(target=self._serve, args=(rank, turn), daemon=True)
            self._threads.append((thread, turn))
            thread.start()
        self._job, self._errors, self.collectives = job, {}, []
        self._meetings.clear()
        self._met.clear()
        self._waiting = dict.fromkeys(range(count), lambda: True)
        self._pass_turn()
        self._finished.acquire()
        self._job = None
        return next(iter(self._errors.items()), None)

    def post(self, channel: Hashable, senders: Sequence[int], *value: Any) -> Callable[[], Any]:
        """Takes part in the channel's next meeting, with a value if this rank is a sender.
        Returns what waits for the senders' values."""
        if self._job is None:
            raise Unsimulated("it communicates while it decides")
        me = self.rank
        self._met[channel, me] += 1
        meeting = self._meetings[channel, self._met[channel, me]]
        if value:
            meeting[me] = value[0]

        def wait() -> list[Any]:
            if len(meeting) < len(senders):
                self._waiting[me] = lambda: len(meeting) == len(senders)
                self._pass_turn()
                self._threads[me][1].acquire()
            if absent := [rank for rank in senders if rank not in meeting]:
                raise Stuck(f"it waits for ever for rank {absent[0]}, which does not join it")
            return [meeting[rank] for rank in senders]

        return wait

    def _serve(self, rank: int, turn: threading.Semaphore) -> None:
        self.identity.rank = rank
        while turn.acquire() and self._job is not None:
            try:
                self._job(rank)
            except BaseException as error:
                self._errors[rank] = error
            self._pass_turn()

    def _pass_turn(self) -> None:
        if not self._waiting:
            self._finished.release()
            return
        # If none is ready, the first wakes to find itself stuck.
        ready = (rank for rank, is_ready in self._waiting.items() if is_ready())
        rank = next(ready, next(iter(self._waiting)))
        del self._waiting[rank]
        self._threads[rank][1].release()
