"""The study's tables, figures and page. It replaces or removes only the files that are still as it wrote them."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nextword.errors import require
from nextword.files import digest, replacing

RESULT_FILES = ("summary.json", "table.md", "table.tex", "report.html")
WRITTEN = "steps/results.json"  # the digests that each of the study's files may have


def require_replaceable(folder: Path, names: Iterable[str]) -> None:
    """Refuse to go on if one of these files is the user's own, or has been edited."""
    own = _own_files(folder)
    foreign = [name for name in names if (folder / name).exists() and name not in own]
    require(
        not foreign,
        f"The study would overwrite {' and '.join(foreign[:4])} in {folder}, which it did not write in this form. "
        "Move that away, or give another --run_dir.",
    )


@contextmanager
def publishing(folder: Path) -> Iterator[Path]:
    """Yield an empty folder for the new results. Once they are complete, they take the place of the old ones."""
    draft = folder / "steps/results.partial"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        yield draft
        new = {path.relative_to(draft).as_posix(): digest(path) for path in draft.rglob("*") if path.is_file()}
        require_replaceable(folder, new)
        old = _own_files(folder)
        with replacing(folder / WRITTEN) as file:  # both versions, since a kill may leave either
            file.write(json.dumps({name: [old.get(name), new.get(name)] for name in old | new}).encode())
        for name in old.keys() - new.keys():
            (folder / name).unlink()
        for name in new:
            (folder / name).parent.mkdir(exist_ok=True)
            os.replace(draft / name, folder / name)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _own_files(folder: Path) -> dict[str, str]:
    """Return the digest of each file that is as the study left it."""
    paths = [*(folder / name for name in RESULT_FILES), *folder.glob("figures/*")]
    digests = {path.relative_to(folder).as_posix(): digest(path) for path in paths if path.is_file()}
    if (folder / WRITTEN).exists():
        written = json.loads((folder / WRITTEN).read_bytes())
        return {name: sha256 for name, sha256 in digests.items() if sha256 in written.get(name, [])}
    names = _names_without_digests(folder)
    return {name: sha256 for name, sha256 in digests.items() if name in names}


def _names_without_digests(folder: Path) -> list[str]:
    """Return the files of a study from a release that kept no digests. Its summary shows that it wrote them."""
    names: list[str] = []
    with suppress(OSError, ValueError, TypeError):
        if (folder / "steps").is_dir() and {"arms", "notes"} <= {*json.loads((folder / "summary.json").read_bytes())}:
            names += RESULT_FILES
            names += [f"figures/{name}" for name in (folder / "steps/figures.txt").read_text("utf-8").splitlines()]
    return names
