"""Arrays in, evidence and verdicts out. A new detector is one file and one line in `DETECTORS`."""

from collections.abc import Callable, Sequence
from typing import Any

from flwr_freerider.detection.base import Detector, Finding, Update
from flwr_freerider.detection.baselines.cosine import CosineReputation
from flwr_freerider.detection.baselines.foolsgold import FoolsGold
from flwr_freerider.detection.dagmm.detector import DeltaDagmm
from flwr_freerider.detection.default import DefaultDetector, Settings


class NoDetector(Detector):
    """Flags nobody, which leaves the guard only checking replies."""

    def inspect(self, updates: Sequence[Update]) -> list[Finding]:
        return [Finding() for _ in updates]


def _dagmm(**parts: Any) -> Callable[[Settings], Detector]:
    return lambda given: DeltaDagmm(output_layer=given.output_layer, seed=given.seed, **parts)


DETECTORS: dict[str, Callable[[Settings], Detector]] = {
    "default": DefaultDetector,
    "delta-dagmm": _dagmm(),
    "delta-dagmm-literal": _dagmm(rule="paper"),
    "dagmm": _dagmm(treatment=False, extra=None),
    "dagmm-st": _dagmm(extra=None),
    "std-dagmm": _dagmm(extra="std"),
    "cosine": lambda _: CosineReputation(),
    "foolsgold": lambda given: FoolsGold(given.output_layer),
    "none": lambda _: NoDetector(),
}
WEF = "wef"  # it needs a report that only a simulation's clients give, so no guard takes its name
