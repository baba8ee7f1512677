"""A folder with a table for each of four sites."""

import numpy as np
import pandas as pd

from flwr_freerider.task.datasets import load_dataset

ROWS = 60


def table(site):
    rng = np.random.default_rng(site)
    level = rng.normal(size=ROWS).round(2)
    return pd.DataFrame(
        {
            "level": level,
            "oxygen": rng.integers(80, 100, ROWS),
            "sex": rng.choice(["male", "female"], ROWS),
            "outcome": np.where(level > 0, "yes", "no"),
        }
    )


def write(folder, edit=lambda site, table: table):
    folder.mkdir(exist_ok=True)
    for site in range(4):
        edit(site, table(site)).to_csv(folder / f"site{site}.csv", index=False)
    return folder


def read(folder, **options):
    load_dataset.cache_clear()
    return load_dataset(str(folder), label="outcome", **options)


def at_site_0(edit):
    return lambda site, table: table if site else edit(table)


def with_column(name, cell):
    return lambda site, table: table.assign(**{name: [cell(site, row) for row in range(ROWS)]})
