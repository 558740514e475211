"""The folders of the BabyLM Challenge (Warstadt et al., 2023)."""

from pathlib import Path

from nextword.data.corpus import list_files
from nextword.data.formats import FolderFormat, SplitFiles, suffix
from nextword.diagnostics import inform
from nextword.errors import require

HELD_OUT = {"valid": "dev", "test": "test"}  # the name of each one's folder, and the suffix of its files


class BabyLM(FolderFormat):
    """A folder such as train_10M with several files named NAME.train, and the folders dev and test beside it."""

    def reads(self, path: Path | str) -> bool:
        return bool(_training_folders(Path(path)))

    def splits(self, folder: Path) -> SplitFiles:
        candidates = _training_folders(folder)
        names = " and ".join(candidate.name for candidate in candidates)
        require(len(candidates) == 1, f"{folder} has {names}. Give --data.path one of them.")
        files = {"train": _files(candidates[0], "train")}
        for split, name in HELD_OUT.items():
            if paths := _files(candidates[0], name) or _files(candidates[0].parent / name, name):
                files[split] = paths
        for split, paths in files.items():
            inform(f"The {split} split is the {len(paths)} files in {paths[0].parent}.")
        return files


def _training_folders(folder: Path) -> list[Path]:
    """Return the folder itself, or else those within it, that hold training files of several sources."""
    inner = [path for path in sorted(folder.iterdir()) if path.name.lower().startswith("train_")]
    return [folder] if _has_sources(folder) else list(filter(_has_sources, inner))


def _has_sources(folder: Path) -> bool:
    """Numbered parts of one file are no sources."""
    return len({"".join(filter(str.isalpha, path.name)) for path in _files(folder, "train")}) > 1


def _files(folder: Path, split: str) -> tuple[Path, ...]:
    return tuple(path for path in list_files(folder) if suffix(path) == f".{split}") if folder.is_dir() else ()
