"""One federation in memory, scored for each detector that watched it."""

import hashlib
import json
import logging
import tempfile
from collections import Counter
from dataclasses import astuple, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from flwr_freerider import plugins
from flwr_freerider.config import NAMED_SETS, RunConfig
from flwr_freerider.detection import DETECTORS
from flwr_freerider.detection.base import Detector
from flwr_freerider.detection.default import DefaultDetector, Settings
from flwr_freerider.detection.standing import Standing
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.experiments import provenance
from flwr_freerider.experiments.baselines.wef import WefDefense
from flwr_freerider.experiments.panel import Panel, Watcher
from flwr_freerider.experiments.quirks import QuirkyTrainer
from flwr_freerider.experiments.suspicion import suspicion
from flwr_freerider.report.scoring import Tally
from flwr_freerider.server.detectors import detector_and_checks
from flwr_freerider.server.federation import MIN_EXAMPLES, Federation
from flwr_freerider.simulation.built_in import BuiltInClients, BuiltInNodes
from flwr_freerider.task.datasets import dataset_of

CHECKS = "replay", "copied", "unstructured", "silence", "work", "delta-dagmm"
ABLATIONS = {f"default without {check}": [check] for check in CHECKS}
SOON = 10  # rounds
Result = dict[str, Any]


@dataclass(frozen=True)
class Trial:
    config: RunConfig
    detectors: tuple[str, ...] = ("default",)  # the guard acts on the first
    quirk: str = ""

    def description(self) -> dict[str, Any]:
        options = self.config.model_dump(by_alias=True, exclude_defaults=True, exclude={"data_dir"})
        if self.config.algorithm == "moon":
            options["mu"] = self.config.mu  # releases differ in its default
        # An edit to a user's module or data makes a new trial, so that no stale result is taken up.
        names = [*self.config.attacks, *self.detectors, self.config.model]
        if code := [provenance.of_plugin(name) for name in names if plugins.is_plugin(name)]:
            options["code"] = " ".join(code)
        if self.config.dataset not in NAMED_SETS:
            options["data"] = dataset_of(self.config).checksum
        return options | {"detectors": self.detectors, "quirk": self.quirk}

    @cached_property
    def name(self) -> str:
        return hashlib.sha256(json.dumps(self.description()).encode()).hexdigest()[:16]

    def check(self) -> None:
        """Fail now on bad data, and download it once rather than in every worker."""
        Federation(self.config, self._panel())

    def run(self) -> Result:
        """Tallies are (caught, falsely accused, missed), for each round."""
        logging.getLogger("flwr").setLevel(logging.ERROR)
        config, clients = self.config, BuiltInClients(self.config)
        if self.quirk:
            clients.train = QuirkyTrainer(clients.train, self.quirk)
        panel = self._panel()
        federation = Federation(config, panel)
        watching = (watcher.tracked.detector for watcher in panel.watchers.values())
        federation.wef = next((one for one in watching if isinstance(one, WefDefense)), None)
        nodes = BuiltInNodes(clients)
        federation.enrol(nodes.partitions)
        with tempfile.TemporaryDirectory() as pool:
            federation.pool = Path(pool) if config.collude else None
            for round in range(1, config.rounds + 1):
                federation.play_round(nodes, evaluate=round == config.rounds)
                _check_answers(federation)
        riders = federation.true_riders
        return {
            "code": provenance.of_this_package(),
            "accuracy": federation.history[-1]["accuracy"],
            "honest": len(set().union(*panel.present) - riders.keys()),
            "honest_replies": sum(len(here - riders.keys()) for here in panel.present),
            "detectors": {
                name: self._score(watcher, panel.present, set(riders))
                for name, watcher in panel.watchers.items()
            },
        }

    def _score(self, watcher: Watcher, present: list[set[int]], riders: set[int]) -> Result:
        named, working = watcher.named(), watcher.having(Standing.WORKING)
        last = {node: one.standing for node, one in watcher.assessments[-1].items()}
        everyone = set().union(*present)

        def turns_to_name(node: int) -> int | None:
            """How many of its rounds it had, from the start of its riding; None if it got away."""
            rounds = list(zip(present, named, strict=True))
            since = rounds[self.config.attack_start - 1 :]
            turns = [node in listed for here, listed in since if node in here]
            return turns.index(True) + 1 if node in named[-1] and any(turns) else None

        rounds = zip(watcher.flagged, present, strict=True)
        return {
            "flags": [astuple(Tally.of(flagged, here & riders)) for flagged, here in rounds],
            "verdicts": [astuple(Tally.of(listed, riders)) for listed in named],
            "turns": [turns_to_name(node) for node in sorted(riders)],
            "rider_standings": Counter(last.get(node, Standing.UNDECIDED) for node in riders),
            "honest_standings": Counter(last[node] for node in everyone - riders),
            "riders_ever_working": len(riders & set().union(*working)),
            "honest_soon_working": len(set().union(*working[:SOON]) - riders),
            "rider_suspicions": [suspicion(watcher.findings[n]) for n in sorted(everyone & riders)],
            "honest_suspicions": [
                suspicion(watcher.findings[n]) for n in sorted(everyone - riders)
            ],
        }

    def _panel(self) -> Panel:
        return Panel({name: self.detector(name) for name in self.detectors})

    def detector(self, name: str) -> Detector:
        config, (bare, _, parameter) = self.config, name.partition("@")
        if parameter and not plugins.is_plugin(bare):
            tuned: Detector = plugins.made(self.detector(bare), name)
            return tuned
        chosen, checks = detector_and_checks(name)
        if isinstance(chosen, Detector):
            return chosen
        settings = Settings(
            seed=config.seed,
            output_layer=config.output_layer or None,
            false_accusation_rate=config.false_accusation_rate,
            noisy_clients=config.noisy_clients,
            require_work=config.require_work,
            checks=checks,
            min_examples=MIN_EXAMPLES,
        )
        if name in ABLATIONS:
            return DefaultDetector(settings, without=ABLATIONS[name])
        return DETECTORS[RunConfig.parse({"detector": chosen}).detector](settings)


def _check_answers(federation: Federation) -> None:
    """A client that crashed, as a user's attack may, must not pass for one that got away."""
    for entry in federation.guard.report.entries(federation.round):
        if entry.status == "missing" and entry.node_id not in federation.feigning:
            raise FreeRiderError(f"a client failed in round {entry.round}: {entry.reason}")
