"""Workers that are copies of this process, so that they import nothing and share its cohort."""

import gc
import multiprocessing
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection, wait
from typing import Any

import torch

from metgen._signals import STOPS, unwinding
from metgen.train import seeded


def can_fork() -> bool:
    """Tell whether a copy of this process can train: as for PyTorch's data loaders, but a GPU does not survive it."""
    return sys.platform == "linux" and not torch.cuda.device_count() and not multiprocessing.current_process().daemon


@contextmanager
def forked(calls: Sequence[Callable[[], Any]], n_workers: int) -> Iterator[Iterator[Any]]:
    """Start the calls at once, and give an iterator of their results, in order. The workers end with the block.

    The calls must compute on one thread, since OpenMP's others are not copied.
    """
    context = multiprocessing.get_context("fork")
    numbered = list(enumerate(calls))
    with unwinding(), ExitStack() as stack:
        receivers = []
        for first in range(n_workers):
            receiver, sender = context.Pipe(duplex=False)
            receivers.append(stack.enter_context(receiver))
            worker = context.Process(target=_work, args=(numbered[first::n_workers], sender, receivers), daemon=True)
            # No other thread may hold the generator's lock now, or the copy would wait for it forever
            with sender, seeded(0), warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
                worker.start()
            stack.callback(worker.join)
            stack.callback(worker.kill)
        yield _results(receivers, len(calls))


def _results(receivers: list[Connection], n_calls: int) -> Iterator[Any]:
    """Yield the results in order, and raise an error as soon as any worker has one."""
    owed = {receiver: len(range(first, n_calls, len(receivers))) for first, receiver in enumerate(receivers)}
    arrived: dict[int, Any] = {}
    for place in range(n_calls):
        while place not in arrived:
            receiver: Any = wait([receiver for receiver, n in owed.items() if n])[0]
            try:
                number, result = receiver.recv()
            except (EOFError, OSError) as error:
                raise BrokenExecutor("A worker was killed, most likely for lack of memory. Pass n_jobs=1.") from error
            if isinstance(result, Exception):
                raise result
            arrived[number] = result
            owed[receiver] -= 1
        yield arrived.pop(place)


def _work(calls: list[tuple[int, Callable[[], Any]]], sender: Connection, receivers: list[Connection]) -> None:
    for number in STOPS:
        signal.signal(number, signal.SIG_IGN)  # the caller gets these too, and decides
    for receiver in receivers:
        receiver.close()  # so that sending fails once the caller is gone
    gc.freeze()  # a collection would write to, and so copy, every page of the caller's objects
    with ThreadPoolExecutor(1) as post:  # the caller may be too busy to take a result
        for number, call in calls:
            post.submit(_send, sender, number, _outcome(call))
            caller = multiprocessing.parent_process()
            if caller is None or not caller.is_alive():
                return


def _outcome(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except Exception as error:  # noqa: BLE001
        error.add_note(f"In a worker:\n{''.join(traceback.format_tb(error.__traceback__))}")
        return error


def _send(sender: Connection, number: int, outcome: Any) -> None:
    try:
        sender.send((number, outcome))
    except Exception:  # noqa: BLE001
        sender.send((number, RuntimeError(repr(outcome))))  # an error that cannot be pickled
