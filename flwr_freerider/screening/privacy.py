"""Leaving replies out without weakening a differential-privacy wrapper's guarantee.

The wrapper sizes its noise for an average over a fixed number of replies. In a smaller average
each client would weigh more than the noise can hide, so stand-ins fill the empty places.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from statistics import median_low
from typing import Any

import numpy as np

from flwr_freerider.detection.weights import Weights, weight_matrices
from flwr_freerider.screening.reply import UNWEIGHTED, Reply

NOT_COVERED = (
    "Under differential privacy the model goes out with no watermark, and each reply that is left "
    "out is replaced by a zero update, so the noise keeps its strength. The guard's decisions, "
    "counts and report are made from updates without that noise, and the privacy guarantee does "
    "not cover them."
)
WRONG_ORDER = (
    "The differential-privacy wrapper is outside the guard, so it reads replies before they are "
    "checked, and no silent client can be asked. Wrap the guard around it instead."
)
CLIPPING_BITS = ("norm_bit", "dpfedavg_norm_bit")
TARGET_SHARES = ("target_clipped_quantile", "clip_norm_target_quantile")
MOST_HASTE = 4  # with very few real replies, their noisy count would throw the norm about


@dataclass(frozen=True)
class Privacy:
    wrapper: Any
    sample_size: int
    outside: bool  # the wrapper holds the guard, not the other way round
    equal_counts: bool  # Flower's accountant raises on any other

    def complete(self, usable: list[Reply], model: Weights) -> list[Reply]:
        """The replies with their stand-ins, or none if there is no model to make those from."""
        absent = self.sample_size - len(usable)
        if not usable or not model or any(r.arrays.keys() - model.keys() for r in usable):
            return usable if absent <= 0 else []
        if self.equal_counts:
            _equalise_counts(usable)
        for reply in usable:
            if all(np.array_equal(reply.restored(key), model[key]) for key in reply.arrays):
                reply.replacements = _zero_update(reply, model).replacements
        # With the largest count, no client's share can exceed the largest that it would have had.
        heaviest = max(usable, key=lambda reply: 0 if reply.count is UNWEIGHTED else reply.count)
        return usable + [replace(_zero_update(heaviest, model), is_stand_in=True)] * absent

    @contextmanager
    def unsteered(self, offer: list[Reply]) -> Iterator[None]:
        """Make adaptive clipping move its norm as the real replies alone would.

        It steers by the share of replies that were clipped, which no stand-in is. This only
        rescales its noisy count, so the guarantee stays whole.
        """
        real = sum(not reply.is_stand_in for reply in offer) / max(1, len(offer))
        target = next((name for name in TARGET_SHARES if hasattr(self.wrapper, name)), None)
        if self.outside or target is None or real in (0, 1):
            yield
            return
        share, rate = getattr(self.wrapper, target), self.wrapper.clip_norm_lr
        setattr(self.wrapper, target, share * real)
        self.wrapper.clip_norm_lr = rate * min(1 / real, MOST_HASTE)
        try:
            yield
        finally:
            setattr(self.wrapper, target, share)
            self.wrapper.clip_norm_lr = rate


def mean_metrics(records: Sequence[Mapping[str, Any]], weights: np.ndarray) -> dict[str, Any]:
    """A stand-in's metrics, which leave the weighted means of the real replies' as they are."""
    metrics: dict[str, Any] = {}
    for key in {key: None for record in records for key in record}:
        held = [key in record for record in records]
        values = [record[key] for record in records if key in record]
        try:
            metrics[key] = np.average(values, axis=0, weights=weights[held]).tolist()
        except (TypeError, ValueError):  # text, or lists of several lengths
            metrics[key] = type(values[0])()
    return metrics | {key: 0 for key in CLIPPING_BITS if key in metrics}


def _equalise_counts(replies: list[Reply]) -> None:
    usual = median_low(reply.count for reply in replies)
    for reply in replies:
        if reply.count != usual:
            reply.remarks.append(f"its count was set to {usual:g}, as privacy accounting needs")
            reply.count = usual


def _zero_update(like: Reply, model: Weights) -> Reply:
    """Flower's clipping divides by the update's norm, so one weight moves by the least it can."""
    arrays = {key: model[key] for key in like.arrays}
    for key in weight_matrices(arrays)[-1:]:
        array = arrays[key] = arrays[key].copy()
        squarable = 2 * np.sqrt(np.finfo(array.dtype).smallest_subnormal)
        array.flat[0] += max(np.spacing(abs(array.flat[0])), squarable)
    return replace(
        like,
        remarks=[],
        replacements={key: (array.dtype, array.copy) for key, array in arrays.items()},
    )
