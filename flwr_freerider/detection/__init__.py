"""Arrays in, evidence and verdicts out. A new detector is one file and one line in `DETECTORS`."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from flwr_freerider.detection.base import Detector, Finding, Update
from flwr_freerider.detection.baselines.cosine import CosineReputation
from flwr_freerider.detection.baselines.foolsgold import FoolsGold
from flwr_freerider.detection.checks import built_in
from flwr_freerider.detection.checks.base import Check
from flwr_freerider.detection.damage import FEWEST_QUESTIONS
from flwr_freerider.detection.default import DefaultDetector
from flwr_freerider.detection.delta_dagmm import DeltaDagmm
from flwr_freerider.detection.ledger import strikes_needed


@dataclass(frozen=True)
class Settings:
    seed: int = 0
    output_layer: str | None = None
    false_accusation_rate: float = 1e-4
    noisy_clients: bool = False
    require_work: bool = False
    checks: Sequence[Check] = ()  # a user's own, beside the built-in ones
    min_examples: int | None = None


class NoDetector(Detector):
    """Flags nobody, which leaves the guard only checking replies."""

    def inspect(self, updates: Sequence[Update]) -> list[Finding]:
        return [Finding() for _ in updates]


def default_detector(given: Settings, without: Collection[str] = ()) -> Detector:
    checks = built_in(
        output_layer=given.output_layer,
        seed=given.seed,
        noisy_clients=given.noisy_clients,
        questions=max(FEWEST_QUESTIONS, strikes_needed(given.false_accusation_rate)),
        min_examples=given.min_examples,
    )
    return DefaultDetector(
        [check for check in (*checks, *given.checks) if check.name not in without],
        false_accusation_rate=given.false_accusation_rate,
        require_work=given.require_work,
    )


def _dagmm(**parts: Any) -> Callable[[Settings], Detector]:
    return lambda given: DeltaDagmm(output_layer=given.output_layer, seed=given.seed, **parts)


DETECTORS: dict[str, Callable[[Settings], Detector]] = {
    "default": default_detector,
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
