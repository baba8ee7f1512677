"""Sharing a training set out among clients."""

import warnings
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from flwr_freerider.config import NAMED_SETS, RunConfig
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.task.datasets import dataset_of
from flwr_freerider.task.pairs import HELD_OUT
from flwr_freerider.task.saved import SavedTask

DATA_OPTIONS = ("dataset", "data_dir", "classes", "label", "site", "differing_columns")


@lru_cache(maxsize=2)
def share_out(config: RunConfig, saved: SavedTask | None = None) -> list[np.ndarray]:
    """Each client's rows of the training set, shuffled. No client is left empty."""
    dataset = dataset_of(config, saved)
    if dataset.sites:
        _check_sites(config, len(dataset.sites))
        return list(dataset.sites.values())
    labels = dataset.train.y
    needed = config.clients * max(config.samples_per_client, 1)
    if needed > len(labels):
        raise FreeRiderError(
            f"{config.clients} clients need {needed} examples, but {config.dataset} has "
            f"{len(labels)} for training"
        )
    rng = np.random.default_rng([config.seed, 2])
    rows = rng.permutation(len(labels))[: needed if config.samples_per_client else None]
    if config.partition == "iid":
        return np.array_split(rows, config.clients)
    if config.partition == "dirichlet":
        shares = _dirichlet(labels[rows], config.clients, config.dirichlet_alpha, config.seed)
    else:
        shares = _shards(labels[rows], config.clients, rng)
    for share in shares:
        if not share:
            share.append(max(shares, key=len).pop())
    return [rng.permutation(rows[share]) for share in shares]


def site_count(options: Mapping[str, Any]) -> dict[str, int]:
    """The `clients` option for data that comes by site, or nothing."""
    source = {key: options[key] for key in DATA_OPTIONS if key in options}
    sites = dataset_of(RunConfig.parse(source)).sites
    return {"clients": len(sites)} if sites else {}


def _check_sites(config: RunConfig, sites: int) -> None:
    if config.clients != sites:
        raise FreeRiderError(
            f"{config.dataset} has {sites} sites, so the run needs {sites} clients or nodes, not "
            f"{config.clients}"
        )
    if config.dataset == "mnist-pairs" and config.holdout != HELD_OUT:
        raise FreeRiderError(f"mnist-pairs tests on its sites' own rows: set holdout to {HELD_OUT}")
    if config.partition != "iid" or (
        config.samples_per_client and config.dataset not in NAMED_SETS
    ):
        raise FreeRiderError(
            f"each site of {config.dataset} keeps its own rows: leave out partition and "
            "samples-per-client"
        )


def _dirichlet(labels: np.ndarray, clients: int, alpha: float, seed: int) -> list[list[int]]:
    from datasets import Dataset
    from flwr_datasets.partitioner import DirichletPartitioner

    partitioner = DirichletPartitioner(clients, "label", alpha, min_partition_size=0, seed=seed)
    with warnings.catch_warnings(action="ignore"):
        partitioner.dataset = Dataset.from_dict({"label": labels, "row": np.arange(len(labels))})
        return [partitioner.load_partition(index)[:]["row"] for index in range(clients)]


def _shards(labels: np.ndarray, clients: int, rng: np.random.Generator) -> list[list[int]]:
    """Two classes a client, the largest share 12 times the smallest.

    flwr-datasets' shard and pathological partitioners make equal shares, so they do not fit.
    """
    # The exponent puts the mean at three times the smallest: 1,000 to 12,000 for 20 of 60,000.
    wanted = 12 ** (np.linspace(1, 0, clients) ** 2.35)
    wanted *= len(labels) / wanted.sum() / 2
    classes, sizes = np.unique(labels, return_counts=True)
    left = sizes * rng.uniform(0.97, 1.03, len(sizes))
    claims = np.zeros((len(classes), clients))
    for client, half in zip(rng.permutation(clients), wanted, strict=True):
        fullest = np.argsort(left)[-2:]
        claims[fullest, client] = half
        left[fullest] -= half
    shares: list[list[int]] = [[] for _ in range(clients)]
    for label, claim in zip(classes, claims, strict=True):
        if claim.any():
            rows = np.flatnonzero(labels == label)
            cuts = np.round(claim.cumsum()[:-1] / claim.sum() * len(rows)).astype(int)
            for share, piece in zip(shares, np.split(rows, cuts), strict=True):
                share.extend(piece)
    return shares
