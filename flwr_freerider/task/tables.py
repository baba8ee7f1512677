"""The user's tables: one file to share out, a file for each site, or a column that names them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from flwr_freerider.errors import FreeRiderError
from flwr_freerider.task.agreement import compare_sites, compare_with_server, profiles
from flwr_freerider.task.cells import warn, where
from flwr_freerider.task.columns import choose_columns, from_named_categories, with_columns
from flwr_freerider.task.encoding import Encoding, classes_of, fold, numbered
from flwr_freerider.task.headers import require_column
from flwr_freerider.task.inputs import filled, read_values, to_inputs
from flwr_freerider.task.labels import found_classes, labelled
from flwr_freerider.task.samples import Dataset, Samples, split_off_test
from flwr_freerider.task.saved import SavedTask
from flwr_freerider.task.sheets import (
    check_files,
    check_shape,
    column_names,
    read_sheet,
)
from flwr_freerider.task.sources import TABLE_SUFFIXES, entries
from flwr_freerider.task.spellings import plain
from flwr_freerider.task.stray_rows import without_stray_rows
from flwr_freerider.text import counted, printable


def load_tables(
    path: Path,
    files: list[Path],
    classes: list[str],
    label: str,
    site: str,
    differing: str,
    saved: SavedTask | None,
) -> Dataset:
    if saved and saved.began_before_version_3 and path.is_dir():
        files = [file for file in files if file.suffix.lower() in TABLE_SUFFIXES] or files
    files = _without_notes(path, files, label)
    known = known_classes(classes, saved)
    cells = labelled(_read(path, files, label, site), fold(label), known)
    if site:
        require_column(path, cells.columns, "site", site)
        sites = _by_site(cells.pop(fold(site)))
    elif path.is_dir():
        sites = _by_file(path, files, cells)
    else:
        return from_cells(str(path), cells, *split_off_test(len(cells)), known, label, saved)
    splits = [[rows[part] for part in split_off_test(len(rows))] for rows in sites.values()]
    train, test = (np.concatenate(parts) for parts in zip(*splits, strict=True))
    shares = np.split(np.arange(len(train)), np.cumsum([len(own) for own, _ in splits])[:-1])
    dataset = from_cells(
        str(path), cells, train, test, known, label, saved, [*sites.values()], differing
    )
    return replace(dataset, sites=dict(zip(sites, shares, strict=True)))


def load_site_tables(
    path: Path, files: list[Path], encoding: Encoding, label: str, differing: str
) -> Samples:
    """A real site's rows, read as the server reads its own."""
    if not encoding.columns:
        raise FreeRiderError(f"{path} is a table, but the server's dataset is not one")
    files = _without_notes(path, files, label)
    cells = labelled(_read(path, files, label, ""), fold(label), encoding.classes)
    values = read_values(str(path), cells, encoding, fitted=True)
    compare_with_server(values, encoding, differing)
    x = filled(to_inputs(values, encoding), encoding)
    return Samples(x, numbered(path, np.asarray(cells[fold(label)], object), encoding.classes))


def known_classes(classes: Sequence[str], saved: SavedTask | None) -> Sequence[str]:
    if saved and saved.encoding:
        return saved.encoding.classes
    return list(dict.fromkeys(map(plain, classes)))


def from_cells(
    source: str,
    cells: pd.DataFrame,
    train: np.ndarray,
    test: np.ndarray,
    classes: Sequence[str],
    label: str,
    saved: SavedTask | None,
    site_rows: Sequence[np.ndarray] = (),
    differing: str = "",
) -> Dataset:
    """From labelled rows. A new run takes its scale from the training rows alone."""
    labels, features = cells[fold(label)], cells.drop(columns=fold(label))
    sites = np.zeros(len(cells), int)
    for number, rows in enumerate(site_rows):
        sites[rows] = number
    if not len(test):
        raise FreeRiderError(f"{source} has too few rows to keep any for testing")
    if saved and saved.encoding:
        encoding = saved.encoding
        if saved.named_categories:
            columns = from_named_categories(saved.named_categories, features)
            encoding = encoding.model_copy(update={"columns": columns})
        if saved.began_before_version_3:  # it kept no percentages
            encoding = with_columns(encoding, encoding.columns, features)
        x = to_inputs(read_values(source, cells, encoding, fitted=True), encoding)
    else:
        names = classes_of(source, classes or found_classes(source, labels, sites))
        columns = choose_columns(source, features, sites)
        encoding = with_columns(Encoding(classes=names), columns, features)
        values = read_values(source, cells, encoding, fitted=False)
        encoding = encoding.model_copy(update={"profiles": profiles(values, encoding)})
        if sites.any():
            compare_sites(values, sites, encoding, differing)
        x = to_inputs(values, encoding)
        encoding = encoding.fitted_to(x[train])
    y = numbered(source, np.asarray(labels, object), encoding.classes)
    samples = Samples(filled(x, encoding), y).scaled(encoding)
    return Dataset(samples[train], samples[test], encoding)


def _without_notes(source: Path, files: list[Path], label: str) -> list[Path]:
    """A text file or workbook may be a codebook. A site's has most of the usual header's words."""
    check_files(source, files)
    sure = [file for file in files if file.suffix.lower() in TABLE_SUFFIXES]
    if len(files) > max(1, len(sure)):
        words = {
            file: frozenset(re.findall(r"\w+", " ".join(column_names(file, label))))
            for file in files
            if file not in sure[1:]
        }
        votes = Counter(words[file] for file in sure[:1] or files)
        usual = max(votes, key=lambda header: (votes[header], len(header)))
        files = [one for one in files if one in sure or 2 * len(words[one] & usual) >= len(usual)]
    for other in sorted(set(entries(source)) - set(files)):
        warn(f"passed over {other}, which was not read as a table")
    return files


def _read(source: Path, files: list[Path], label: str, site: str) -> pd.DataFrame:
    sheets: list[pd.DataFrame] = []
    for file in files:
        sheets.append(without_stray_rows(read_sheet(file, label, site), fold(label)))
        if sheets[-1].empty:
            raise FreeRiderError(f"{file} has no row with a label")
        if odd := set(sheets[0]) ^ set(sheets[-1]):
            raise FreeRiderError(f"only one of {files[0]} and {file} has the column {min(odd)!r}")
        check_shape(source, sum(map(len, sheets)), sheets[0].shape[1])
    return pd.concat(sheets)


def _by_file(folder: Path, files: list[Path], cells: pd.DataFrame) -> dict[str, np.ndarray]:
    rows = cells.groupby(level=0).indices
    if len({fold(file.stem) for file in files}) < len(files):
        raise FreeRiderError(f"{folder} has two tables of one name, and a name stands for a site")
    return {f.stem: rows[printable(str(f))] for f in sorted(files, key=lambda f: fold(f.stem))}


def _by_site(names: pd.Series) -> dict[str, np.ndarray]:
    """Each site's rows, under the first spelling of its name."""
    if len(nameless := names[names == ""]):
        raise FreeRiderError(
            f"{where(nameless)}: {names.name!r} is empty, in {counted(len(nameless), 'row')} with "
            "no site"
        )
    groups = names.groupby(names.map({name: fold(name) for name in names.unique()})).indices
    return {names.iloc[groups[key][0]]: groups[key] for key in sorted(groups)}
