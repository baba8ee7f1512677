"""What every detector promises. Run it on your own, in any test framework or none."""

import math
import tempfile
import warnings
from collections.abc import Callable
from itertools import product
from pathlib import Path

from flwr_freerider.detection.base import Detector, Finding
from flwr_freerider.detection.checks.base import Check
from flwr_freerider.detection.default import DefaultDetector, Settings
from flwr_freerider.detection.evidence import Failure
from flwr_freerider.detection.standing import Assessment, Standing
from flwr_freerider.detection.tracked import TrackedDetector
from flwr_freerider.storage import State, read_state, write_state
from flwr_freerider.testing.federation import ODD_REPLIES, RIDERS, TRAINED, ToyFederation

__all__ = ["check_contract"]

MOST_BYTES_A_CLIENT = 6000
MIXED = [*[TRAINED] * 6, *RIDERS]
Make = Callable[[], Detector]


def check_contract(make: Callable[[], Detector | Check]) -> None:
    """Try a detector or a check of your own on small federations, with odd replies among them.

    It must answer every update, answer alike each time, go on from its saved state, keep under
    6 kB on a client, and forget a pardoned client.

    Args:
        make: Gives a fresh `Detector`, or a `Check`, which runs beside the default ones.

    Raises:
        AssertionError: It names the first promise that was broken.

    Examples:
        >>> from flwr_freerider import Detector, Finding
        >>> class Trusting(Detector):
        ...     def inspect(self, updates):
        ...         return [Finding() for _ in updates]
        >>> check_contract(Trusting)
    """

    def detector() -> Detector:
        made = make()
        return DefaultDetector(Settings(checks=[made])) if isinstance(made, Check) else made

    promises = {
        "gives every update a sound finding": _answers_everything,
        "gives the same findings each time": _repeats,
        "goes on from its saved state as if never stopped": _resumes,
        "keeps under 6 kB on a client": _stays_small,
        "forgets a pardoned client": _forgets,
    }
    for promise, test in promises.items():
        try:
            with warnings.catch_warnings(action="error", category=RuntimeWarning):
                test(detector)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".removeprefix("AssertionError: ")
            raise AssertionError(f"A detector {promise}, but: {cause}") from error


def _answers_everything(make: Make) -> None:
    alike = [[kind] * size for kind, size in product([TRAINED, *ODD_REPLIES], (1, 2, 5))]
    for kinds in [*alike, MIXED, [TRAINED, *RIDERS], [*[TRAINED] * 3, *ODD_REPLIES]]:
        try:
            _run(make, kinds, rounds=3 if kinds in alike else 6)
        except Exception as error:
            error.add_note(f"The clients' replies were: {', '.join(kinds)}.")
            raise


def _repeats(make: Make) -> None:
    federation, first, second = (
        ToyFederation(MIXED),
        TrackedDetector(make()),
        TrackedDetector(make()),
    )
    for _ in range(3):
        _agree(federation, first, second)


def _resumes(make: Make) -> None:
    federation, first = _run(make, MIXED, rounds=4)
    second = TrackedDetector(make())
    second.restore(_saved(first)[0])
    for _ in range(3):
        _agree(federation, first, second)


def _stays_small(make: Make) -> None:
    """By the difference between two federations, so that what all clients share is left out."""
    few, many = (_saved(_run(make, MIXED * times, rounds=8)[1])[1] for times in (3, 5))
    size = (many - few) / (2 * len(MIXED))
    _require(size < MOST_BYTES_A_CLIENT, f"each further client took {size:,.0f} bytes")


def _forgets(make: Make) -> None:
    federation, tracked = _run(make, MIXED, rounds=6)
    for node in federation.nodes:
        tracked.forget(node)
    federation.kinds = [TRAINED] * len(MIXED)
    federation.advance()
    standings = [assessment.standing for _, assessment in _hear(tracked, federation)]
    _require(Standing.CONVICTED not in standings, "one was convicted in its first round after")


def _run(make: Make, kinds: list[str], rounds: int) -> tuple[ToyFederation, TrackedDetector]:
    federation, tracked = ToyFederation(kinds), TrackedDetector(make())
    for _ in range(rounds):
        federation.advance()
        _hear(tracked, federation)
    return federation, tracked


def _agree(federation: ToyFederation, first: TrackedDetector, second: TrackedDetector) -> None:
    federation.advance()
    for one, other in zip(_hear(first, federation), _hear(second, federation), strict=True):
        _require(one == other, f"in round {federation.round} it gave {one}, and then {other}")


def _hear(tracked: TrackedDetector, federation: ToyFederation) -> list[tuple[Finding, Assessment]]:
    findings = tracked.inspect(federation.round, federation.updates)
    for check, abstention in tracked.detector.abstentions().items():
        # The default detector outlives a check that raises, and calls that an abstention.
        if isinstance(abstention, Failure):
            raise AssertionError(f"the {check} check abstained, as {abstention.reason}")
    heard = list(zip(findings, map(tracked.assess, federation.nodes), strict=True))
    for finding, assessment in heard:
        _require(isinstance(finding, Finding), f"{finding!r} is not a Finding")
        _require(isinstance(finding.flagged, bool), f"flagged is {finding.flagged!r}, not a bool")
        _require(finding.reason or not finding.flagged, "a flag had no reason")
        for name, score in finding.scores.items():
            is_number = isinstance(score, int | float) and math.isfinite(score)
            _require(is_number, f"the score {name} is {score!r}, not a finite float")
        convicted = assessment.standing == Standing.CONVICTED
        _require(assessment.reason or not convicted, "a conviction had no reason")
    return heard


def _saved(tracked: TrackedDetector) -> tuple[State, int]:
    """Its state as it comes back from a file, and the file's size."""
    with tempfile.TemporaryDirectory() as folder:
        write_state(path := Path(folder, "state.npz"), "state", tracked.state(), durable=False)
        return read_state(path, "state"), path.stat().st_size


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise AssertionError(complaint)
