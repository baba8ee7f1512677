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
from flwr_freerider.screening.reasons import Problem, Remark
from flwr_freerider.screening.stages import UNWEIGHTED, Decision, kept

CLIPPING_BITS = ("norm_bit", "dpfedavg_norm_bit")
TARGET_SHARES = ("target_clipped_quantile", "clip_norm_target_quantile")
MOST_HASTE = 4  # with very few real replies, their noisy count would throw the norm about


@dataclass(frozen=True)
class Privacy:
    wrapper: Any
    sample_size: int
    outside: bool  # the wrapper holds the guard, not the other way round
    equal_counts: bool  # Flower's accountant raises on any other

    def with_even_counts(self, decisions: list[Decision]) -> list[Decision]:
        if not (self.equal_counts and kept(decisions)):
            return decisions
        usual = median_low(decision.count for decision in kept(decisions))
        remark = Remark(Problem.COUNT_EVENED, detail=usual)
        return [
            d.with_remark(remark, count=usual) if d.is_kept and d.count != usual else d
            for d in decisions
        ]

    def with_stand_ins(self, usable: list[Decision], asked: int) -> list[Decision]:
        """The replies with their stand-ins, or none if there is no model to make those from."""
        absent = min(self.sample_size, asked) - len(usable)
        model = usable[0].read.sent.arrays if usable else {}
        if not model or any(d.read.arrays.keys() - model.keys() for d in usable):
            return usable if absent <= 0 else []
        # With the largest count, no client's share can exceed the largest that it would have had.
        heaviest = max(usable, key=lambda d: 0 if d.count is UNWEIGHTED else d.count)
        stand_in = replace(heaviest.replacing(_least_update(heaviest, model)), is_stand_in=True)
        return usable + [stand_in] * absent

    @contextmanager
    def unsteered(self, offer: list[Decision]) -> Iterator[None]:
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


def with_echoes_nudged(decisions: list[Decision]) -> list[Decision]:
    """An echo that is kept would make Flower's clipping divide by zero."""
    return [
        d.replacing(_least_update(d, d.read.sent.arrays)) if d.is_kept and d.read.is_echo else d
        for d in decisions
    ]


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


def _least_update(like: Decision, model: Weights) -> Weights:
    """The model with one weight moved by the least it can, so that the update has a norm."""
    arrays = {key: model[key] for key in like.read.arrays}
    for key in weight_matrices(arrays)[-1:]:
        array = arrays[key] = arrays[key].copy()
        squarable = 2 * np.sqrt(np.finfo(array.dtype).smallest_subnormal)
        array.flat[0] += max(np.spacing(abs(array.flat[0])), squarable)
    return arrays
