"""The `metgen` command."""

import gc
import re
import signal
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module

from metgen._errors import message
from metgen._signals import SIGNAL_STATUS, STOPS, catching

from ._console import console
from ._parser import parser

__all__ = ["main"]

_NO_MEMORY = re.compile("DefaultCPUAllocator|out of memory")  # PyTorch raises no MemoryError


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command.

    Parameters
    ----------
    argv
        The arguments; by default the process's.

    Returns
    -------
    The exit status: 0, 1 for bad input, or 128 and the number of a signal that stopped it.
    """
    args = parser().parse_args(argv)
    received: list[int] = []
    with console():  # also while an error is handled, which is when joblib warns of the folds that it drops
        try:
            with catching(STOPS, received, stop=True):
                # Imported only now, so that help and usage errors come at once
                with _uncollected() if argv is None else nullcontext():
                    module = import_module("._predict" if args.command == "predict" else "._fit", __name__)
                result = getattr(module, args.command)(args)
        except BaseException as error:
            if received or isinstance(error, KeyboardInterrupt):  # whatever error the interruption turned into
                with suppress(OSError):  # a terminal that has hung up
                    print("metgen: interrupted.", file=sys.stderr)
                return SIGNAL_STATUS + (received[0] if received else signal.SIGINT)
            problem = _problem(error, args)
            if problem is None:
                raise
            print(f"metgen: error: {problem}", file=sys.stderr)
            return 1
    print(result)
    return 0


@contextmanager
def _uncollected() -> Iterator[None]:
    """Keep the garbage collector from what a block makes, for good. Walking the libraries' objects takes seconds."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _problem(error: BaseException, args: Namespace) -> str | None:
    """Say in one line what a user can mend. Anything else is a bug, and keeps its traceback."""
    text = message(error)
    subject = vars(args).get("cohort") or vars(args).get("primaries") or args.out
    if isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and _NO_MEMORY.search(text)):
        return f"There is too little memory for {subject}. Use fewer genes, samples or jobs. {text}".strip()
    if isinstance(error, BrokenExecutor):
        return f"A process that worked on {subject} was killed, most likely for lack of memory. Pass fewer --jobs."
    return _with_options(text, args) if isinstance(error, ValueError | KeyError | OSError) else None


def _with_options(text: str, args: Namespace) -> str:
    """Name the command's option where the library's remedy names its argument, as in `cancer_type=`."""
    for name in vars(args):
        text = re.sub(rf"\b{name}=(True\b|(?= ))", f"--{name.replace('_', '-')}", text)
    return text
