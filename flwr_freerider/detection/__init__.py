"""Arrays in, evidence and verdicts out. A new detector is one file and one line in `DETECTORS`."""

from collections.abc import Callable, Sequence
from pkgutil import resolve_name
from typing import Any

from flwr_freerider.detection.base import Detector, Finding, Update
from flwr_freerider.detection.dagmm.detector import DeltaDagmm
from flwr_freerider.detection.default import DefaultDetector, Settings


class NoDetector(Detector):
    """Flags nobody, which leaves the guard only checking replies."""

    def inspect(self, updates: Sequence[Update]) -> list[Finding]:
        return [Finding() for _ in updates]


def _dagmm(**parts: Any) -> Callable[[Settings], Detector]:
    return lambda given: DeltaDagmm(output_layer=given.output_layer, seed=given.seed, **parts)


def baseline(name: str, *arguments: object) -> Detector:
    """Another paper's detector. Those belong with the experiments, and are loaded only by name."""
    detector: Detector = resolve_name(f"flwr_freerider.experiments.baselines.{name}")(*arguments)
    return detector


DETECTORS: dict[str, Callable[[Settings], Detector]] = {
    "default": DefaultDetector,
    "delta-dagmm": _dagmm(),
    "delta-dagmm-literal": _dagmm(rule="paper"),
    "dagmm": _dagmm(treatment=False, extra=None),
    "dagmm-st": _dagmm(extra=None),
    "std-dagmm": _dagmm(extra="std"),
    "cosine": lambda _: baseline("cosine:CosineReputation"),
    "foolsgold": lambda given: baseline("foolsgold:FoolsGold", given.output_layer),
    "none": lambda _: NoDetector(),
}
WEF = "wef"  # it needs a report that only a simulation's clients give, so no guard takes its name
