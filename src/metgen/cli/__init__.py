"""The `metgen` command."""

import sys
from collections.abc import Sequence
from importlib import import_module

from metgen._errors import message

from ._console import console
from ._parser import parser

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command.

    Parameters
    ----------
    argv
        The arguments; by default the process's.

    Returns
    -------
    The exit status: 0, 1 for bad input, or 130 if interrupted.
    """
    args = parser().parse_args(argv)
    try:
        with console():
            # Imported only now, so that help and usage errors come at once
            module = import_module("._predict" if args.command == "predict" else "._fit", __name__)
            result = getattr(module, args.command)(args)
    except (ValueError, KeyError, OSError) as error:
        print(f"metgen: error: {message(error)}", file=sys.stderr)
        return 1
    except (KeyboardInterrupt, SystemExit):  # Lightning turns the first into the second
        print("metgen: interrupted. No results were written.", file=sys.stderr)
        return 130
    print(result)
    return 0
