"""What `save_to_disk` of the datasets library writes."""

import json
from pathlib import Path

from nextword import UserError
from nextword.data.corpus import SPLITS, note_unread
from nextword.data.formats import FolderFormat, SplitFiles
from nextword.errors import require


class SavedDataset(FolderFormat):
    """A Dataset or a DatasetDict from save_to_disk. Only the files that it lists are read, and not its caches."""

    def reads(self, path: Path | str) -> bool:
        names = ["state.json", "dataset_info.json"]
        return Path(path, "dataset_dict.json").is_file() or all(Path(path, name).is_file() for name in names)

    def splits(self, folder: Path) -> SplitFiles:
        if not (folder / "dataset_dict.json").is_file():
            return {"train": _shards(folder)}
        names = _listed(folder / "dataset_dict.json", "splits")
        files: SplitFiles = {}
        for name in names:
            if split := SPLITS.get(name.lower()):
                require(split not in files, f"{folder} has two {split} splits. Give --data.path a folder with one.")
                files[split] = _shards(folder / name)
        require(files, f"{folder} has no train, validation or test split. Give --data.path one of its folders.")
        note_unread(folder, [folder / name for name in names if name.lower() not in SPLITS])
        return files


def _shards(folder: Path) -> tuple[Path, ...]:
    names = _listed(folder / "state.json", "_data_files", "filename")
    require(names, f"{folder} holds no records.")
    return tuple(folder / name for name in names)


def _listed(path: Path, key: str, inner_key: str = "") -> list[str]:
    """Return the names in a list of a JSON file, without any folders before them."""
    try:
        return [Path(item[inner_key] if inner_key else item).name for item in json.loads(path.read_bytes())[key]]
    except (OSError, ValueError, KeyError, TypeError):
        raise UserError(f"{path} is missing or damaged, so the saved dataset cannot be read.") from None
