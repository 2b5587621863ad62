"""Computing on one thread."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits

_LOCK = threading.Lock()
_UNDO = ExitStack()
_n_blocks = 0  # that are running, in any thread


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep PyTorch and BLAS to one thread, until the last such block ends.

    Rounding then does not depend on the number of cores. And their threads wait for each other by spinning, which makes
    many small operations tens of times slower as soon as anything else wants a core.
    """
    global _n_blocks
    torch = sys.modules.get("torch")  # some callers work without it, and its import takes a second
    with _LOCK:
        if not _n_blocks:
            if torch:
                _UNDO.callback(torch.set_num_threads, torch.get_num_threads())
            _UNDO.enter_context(threadpool_limits(1))
        _n_blocks += 1
    try:
        if torch:
            torch.set_num_threads(1)  # each of Python's threads has a setting of its own
        yield
    finally:
        with _LOCK:
            _n_blocks -= 1
            if not _n_blocks:
                _UNDO.close()
