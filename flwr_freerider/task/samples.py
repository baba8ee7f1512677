"""Labelled examples, and the task that they belong to."""

from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Samples:
    """Examples as they are stored: images stay bytes until a batch is needed."""

    x: np.ndarray
    y: np.ndarray
    mean: float = 0.0
    std: float = 1.0

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: np.ndarray | slice) -> "Samples":
        return replace(self, x=self.x[rows], y=self.y[rows])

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
    classes: int

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.train.x.shape[1:]
