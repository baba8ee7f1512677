"""Labelled examples, and the task that they belong to."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from flwr_freerider.task.encoding import Encoding


@dataclass(frozen=True)
class Samples:
    """Examples as they are stored: images stay bytes until a batch is needed."""

    x: np.ndarray
    y: np.ndarray
    mean: np.ndarray | float = 0.0
    std: np.ndarray | float = 1.0

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: np.ndarray | slice) -> "Samples":
        return replace(self, x=self.x[rows], y=self.y[rows])

    @staticmethod
    def joined(parts: Sequence["Samples"]) -> "Samples":
        x, y = np.concatenate([one.x for one in parts]), np.concatenate([one.y for one in parts])
        return replace(parts[0], x=x, y=y)

    def scaled(self, encoding: Encoding) -> "Samples":
        mean, std = np.array([encoding.mean, encoding.std], np.float32)
        return replace(self, mean=mean, std=std)

    def holding(self, inputs: np.ndarray, y: np.ndarray) -> "Samples":
        """Other examples, given as the model takes them, and stored as these are."""
        x = inputs * self.std + self.mean
        x = x.round().clip(0, 255) if self.x.dtype == np.uint8 else x
        return replace(self, x=x.astype(self.x.dtype), y=y)

    def inputs(self) -> np.ndarray:
        """What the model takes: standardised float32."""
        x = self.x.astype(np.float32)
        x -= self.mean
        x /= self.std
        return x


@dataclass(frozen=True)
class Dataset:
    train: Samples
    test: Samples
    encoding: Encoding
    sites: dict[str, np.ndarray] = field(default_factory=dict)  # each one's rows of `train`

    @property
    def classes(self) -> int:
        return len(self.encoding.classes)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.train.x.shape[1:]

    @cached_property
    def checksum(self) -> str:
        arrays = [self.train.x, self.train.y, self.test.x, self.test.y, *self.sites.values()]
        return _checksum(*arrays)

    @cached_property
    def site_checksums(self) -> dict[str, str]:
        x, y = self.train.x, self.train.y
        return {name: _checksum(x[rows], y[rows]) for name, rows in self.sites.items()}

    def scaled(self, encoding: Encoding) -> "Dataset":
        return Dataset(
            self.train.scaled(encoding), self.test.scaled(encoding), encoding, self.sites
        )


def split_off_test(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows for training, and a fifth for testing: the same fifth whatever the run's seed."""
    order = np.random.default_rng(0).permutation(count)
    held = max(1, count // 5) if count > 1 else 0
    return order[held:], order[:held]


def _checksum(*arrays: np.ndarray) -> str:
    parts = np.array([zlib.crc32(np.ascontiguousarray(array).data) for array in arrays])
    return f"{zlib.crc32(parts.data):08x}"
