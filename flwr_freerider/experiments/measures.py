"""What a comparison reports of one detector over some trials."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flwr_freerider.experiments.estimates import Estimate
from flwr_freerider.experiments.trial import Result, Trial

Done = Sequence[tuple[Trial, Result]]


@dataclass(frozen=True)
class Measures:
    """Shares of clients and the accuracy are percentages."""

    riders: int
    honest: int
    honest_convicted: int
    convicted: Estimate
    unproven: Estimate
    convicted_or_unproven: Estimate
    falsely_accused: Estimate
    honest_unproven: Estimate
    f1: Estimate
    auc: Estimate
    rounds_to_convict: Estimate
    accuracy: Estimate

    @classmethod
    def of(cls, done: Done, detector: str) -> "Measures":
        found = [result["detectors"][detector] for _, result in done]
        caught, accused, missed = np.array([one["verdicts"][-1] for one in found]).T
        riders, honest = int((caught + missed).sum()), sum(result["honest"] for _, result in done)
        turns = [[taken for taken in one["turns"] if taken] for one in found]
        # Format version 1 has no standings, and nobody was unproven then.
        unproven, honest_unproven = (
            sum(one.get(key, {}).get("unproven", 0) for one in found)
            for key in ("rider_standings", "honest_standings")
        )
        convicted, wronged = int(caught.sum()), int(accused.sum())
        f1 = Estimate.ratio((2 * caught).tolist(), (2 * caught + accused + missed).tolist())
        return cls(
            riders,
            honest,
            wronged,
            convicted=Estimate.rate(convicted, riders),
            unproven=Estimate.rate(unproven, riders),
            convicted_or_unproven=Estimate.rate(convicted + unproven, riders),
            falsely_accused=Estimate.rate(wronged, honest),
            honest_unproven=Estimate.rate(honest_unproven, honest),
            f1=f1 if riders else Estimate(),
            auc=Estimate.ratio(*zip(*map(_pairs_in_order, found), strict=True)),
            rounds_to_convict=Estimate.ratio(list(map(sum, turns)), list(map(len, turns))),
            accuracy=Estimate.ratio([100 * r["accuracy"] for _, r in done], [1] * len(done)),
        )

    def columns(self) -> dict[str, float | None]:
        flat: dict[str, float | None] = {}
        for name, figure in vars(self).items():
            if isinstance(figure, Estimate):
                flat |= {name: figure.value, f"{name}_low": figure.low, f"{name}_high": figure.high}
            else:
                flat[name] = figure
        return flat


def _pairs_in_order(found: Result) -> tuple[float, int]:
    """Of a run's pairs of a rider and an honest client, in how many the rider is more suspect.

    And how many there are. A tie counts as a half. Format version 1 has no suspicions.
    """
    margins = np.subtract.outer(
        found.get("rider_suspicions", []), found.get("honest_suspicions", [])
    )
    return float((np.sign(margins) + 1).sum() / 2), margins.size
