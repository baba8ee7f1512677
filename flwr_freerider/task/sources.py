"""Which of the files at a path are tables. This reads none of them."""

import os
from pathlib import Path

TABLE_SUFFIXES = {".csv", ".tsv", ".parquet"}
WORKBOOK_SUFFIXES = {".xlsx", ".xlsm"}
SUFFIXES = {*TABLE_SUFFIXES, *WORKBOOK_SUFFIXES, ".txt"}  # the last three may hold only notes


def entries(path: Path) -> list[Path]:
    """What a folder shows, without hidden files and Excel's locks; or the one file."""
    if not os.path.isdir(path):
        return [path]
    return sorted(one for one in path.glob("*") if not one.name.startswith((".", "~$")))


def tables_at(path: Path, label: str) -> list[Path]:
    """A folder of images may hold a table too, so beside subfolders a table needs a label."""
    found = entries(path)
    if is_hub_clone(path) or (not label and any(map(os.path.isdir, found))):
        return []
    files = [one for one in found if one.suffix.lower() in SUFFIXES and os.path.isfile(one)]
    # A workbook beside a table of its name is what that was exported from.
    exported = {one.stem for one in files if one.suffix.lower() in TABLE_SUFFIXES}
    return [
        one
        for one in files
        if one.suffix.lower() in TABLE_SUFFIXES
        or not (one.stem in exported or one.stem.lower().startswith("readme"))
    ]


def has_named_sites(dataset: str, label: str, site: str) -> bool:
    path = Path(os.path.expanduser(dataset))
    return bool(site or (label and os.path.isdir(path) and tables_at(path, label)))


def is_hub_clone(path: Path) -> bool:
    return os.path.isdir(path) and any(path.glob("*/train*.parquet"))
