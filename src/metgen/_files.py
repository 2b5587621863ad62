"""Writing results whole or not at all."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def staged(folder: Path, names: Sequence[str], *, overwrite: bool, option: str = "overwrite=True") -> Iterator[Path]:
    """Yield a scratch folder, and move its content into `folder` if the block succeeds.

    `names` are the entries that the block may write: unless `overwrite`, none of them may exist yet.
    """
    taken = [folder / name for name in names if (folder / name).exists()]
    if taken and not overwrite:
        raise ValueError(f"{taken[0]} already exists. Choose another place, or pass {option}.")
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise ValueError(f"{existing} is a file. Choose a folder.")
    with tempfile.TemporaryDirectory(prefix=".metgen-", dir=existing) as scratch:
        new = Path(scratch, "new")
        new.mkdir()
        yield new
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            new.rename(folder)
            return
        for path in taken:
            # A file is replaced in one step; a folder, or a result that has no successor, must make way
            if path.is_dir() or not (new / path.name).is_file():
                path.rename(Path(scratch, f"old-{path.name}"))
        for path in new.iterdir():
            path.replace(folder / path.name)
