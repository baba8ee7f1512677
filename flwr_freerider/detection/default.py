"""The default detector: four direct tests convict, and Delta-DAGMM reports how unusual one is."""

import math
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from flwr_freerider.detection import direction, excuses, noise, watermark
from flwr_freerider.detection.base import Case, Detector, Finding, Update
from flwr_freerider.detection.delta_dagmm import DeltaDagmm
from flwr_freerider.detection.examination import Examination, examine
from flwr_freerider.storage import State

PARTS = ("nothing-new", "noise", "direction", "watermark", "delta-dagmm")

STRIKE_CHANCE = 0.03  # allowed for an honest round: far above what is measured
STRIKE_FADE = 0.02  # what each clean round takes off, so that rare mishaps never add up
WITNESS_SHARE, WITNESS_ROUNDS, DIRECTION_WITNESS_SHARE = 0.1, 5, 0.2


class DefaultDetector(Detector):
    """See docs/detection.md for each test, and for what bounds its false accusations."""

    def __init__(
        self,
        *,
        false_accusation_rate: float = 1e-4,
        output_layer: str | None = None,
        seed: int = 0,
        without: Collection[str] = (),
    ) -> None:
        self._rate = false_accusation_rate
        self._parts = set(PARTS) - set(without)
        self.uses_watermark = "watermark" in self._parts
        self._strikes_needed = max(2, math.ceil(math.log(self._rate) / math.log(STRIKE_CHANCE)))
        self._dagmm = DeltaDagmm(output_layer=output_layer, seed=seed)
        self._round = self._clients = 0
        self._anyone_trained = self._directions_shared = False
        self._witnessed: dict[str, int] = {}
        self._notes: list[str] = []

    def inspect(self, updates: Sequence[Update]) -> list[Finding]:
        self._round += 1
        self._clients += sum(not update.memory for update in updates)
        history = updates[0].history
        found = examine(updates, history)
        changes = [one.change for one in found if not one.nothing_new]
        self._anyone_trained |= bool(changes)
        self._call_witnesses(found)
        marked = self.uses_watermark and bool(history.versions and history.versions[-1].marks)
        usual = float(np.median(changes)) if changes else None
        findings = [
            self._judge(update, one, usual, marked)
            for update, one in zip(updates, found, strict=True)
        ]
        self._note_abstentions(updates[0], found, marked)
        if "delta-dagmm" in self._parts:
            cleared = [
                not finding.flagged and not update.memory.get("convicted")
                for update, finding in zip(updates, findings, strict=True)
            ]
            for finding, unusual in zip(findings, self._dagmm.score(updates, cleared), strict=True):
                finding.scores.update(unusual.scores)
        return findings

    def verdict(self, case: Case) -> str | None:
        if not case.memory.get("convicted"):
            return None
        if "odds" not in case.memory:
            return case.summary()
        return (
            f"{case.summary()} Over its rounds it returned the server's secret marks so strongly "
            f"that the chance of training doing so is under 1 in 10^{case.memory['odds']:.0f}."
        )

    def notes(self) -> list[str]:
        return self._notes

    def state(self) -> State:
        return {
            "round": self._round,
            "clients": self._clients,
            "anyone_trained": self._anyone_trained,
            "witnessed": self._witnessed,
            "dagmm": self._dagmm.state(),
        }

    def restore(self, state: State) -> None:
        self._round, self._clients = state["round"], state["clients"]
        self._anyone_trained, self._witnessed = state["anyone_trained"], state["witnessed"]
        self._dagmm.restore(state["dagmm"])

    def _judge(
        self, update: Update, found: Examination, usual: float | None, marked: bool
    ) -> Finding:
        memory = update.memory
        settled = excuses.stands_by_its_answer(update, found)
        strike = "" if settled else self._strike(update, found, standstill=usual is None)
        strikes = memory.get("strikes", 0.0)
        memory["strikes"] = strikes + 1 if strike else max(0, strikes - STRIKE_FADE)
        if memory["strikes"] > self._strikes_needed - 0.75:
            memory["convicted"] = 1
        scores = {"coherence": found.coherence}
        if not math.isnan(found.bearing.overlap):
            scores["overlap"] = found.bearing.overlap
        evidence = memory["strikes"] / self._strikes_needed
        reason = strike
        if marked:
            scores |= {"watermark": found.newest_mark, "older-watermark": found.older_mark}
            evidence = max(evidence, self._weigh_marks(update, found.newest_mark))
            if found.newest_mark > watermark.FLAG_NEWEST:
                reason = (
                    "its update repeated the secret marks on the model that it was sent "
                    f"(z = {found.newest_mark:.1f}; training gives about 0), as replaying the "
                    "global step does"
                )
        suspect = reason or found.nothing_new or (settled and found.white_layers)
        if usual is not None and not suspect:
            excuses.note_training(update, found, usual)
        scores["evidence"] = 1.0 if memory.get("convicted") else min(evidence, 0.99)
        return Finding(bool(reason), reason, scores)

    def _strike(self, update: Update, found: Examination, standstill: bool) -> str:
        if "nothing-new" in self._parts and found.nothing_new:
            if self._is_idle(update, found, standstill):
                return found.nothing_new
        elif "noise" in self._parts and self._is_noise(update, found):
            return (
                f"its update was random noise (coherence {found.coherence:.3f}, where training "
                f"in this federation gives over {noise.WITNESS})"
            )
        elif "direction" in self._parts and self._is_aimless(update, found):
            return (
                "its update pointed in directions unrelated to the global steps and to its own "
                f"last update (overlap {found.bearing.overlap:.1f} times chance, where training in "
                f"this federation gives over {direction.WITNESS:.0f})"
            )
        if self.uses_watermark and found.older_mark > watermark.FLAG_OLDER:
            return (
                "its update undid the secret marks on an earlier model "
                f"(z = {found.older_mark:.1f}; training gives about 0), as replaying a global "
                "step does"
            )
        return ""

    def _is_idle(self, update: Update, found: Examination, standstill: bool) -> bool:
        excused = not self._anyone_trained or excuses.may_have_converged(update, found, standstill)
        return found.constant or not excused

    def _is_noise(self, update: Update, found: Examination) -> bool:
        witnessed = any(self._is_witnessed(key) for key in found.white_layers)
        return witnessed and not excuses.may_be_rounding(update, found)

    def _is_aimless(self, update: Update, found: Examination) -> bool:
        """A client with rare data may share no direction with the others, but it keeps its own."""
        if not found.bearing.overlap < direction.UNRELATED:
            return False
        earlier, update.memory["outline"] = update.memory.get("outline"), found.bearing.outline()
        excused = update.memory.get("faded") or not earlier or found.bearing.recurs(earlier)
        return self._directions_shared and not excused

    def _call_witnesses(self, found: list[Examination]) -> None:
        """Noise is evidence only in layers where training here is seen to look otherwise."""
        counts = Counter(key for one in found for key in one.witness_layers)
        for key, count in counts.items():
            if count >= int(WITNESS_SHARE * len(found)):
                self._witnessed[key] = self._round
        sharing = sum(one.bearing.overlap > direction.WITNESS for one in found)
        self._directions_shared = sharing >= max(2, DIRECTION_WITNESS_SHARE * len(found))

    def _is_witnessed(self, key: str) -> bool:
        return self._round - self._witnessed.get(key, -math.inf) < WITNESS_ROUNDS

    def _weigh_marks(self, update: Update, z: float) -> float:
        """Add to the client's watermark evidence, and return it as a share of what convicts."""
        memory, version = update.memory, update.history.versions[-1].number
        # The n-th client to arrive is allowed rate / (n(n+1)) or less, which sums to the rate.
        needed = math.log(self._clients * (self._clients + 1) / self._rate)
        if memory.get("version") != version:  # the same marks again would be the same evidence
            memory["version"], memory["tests"] = version, memory.get("tests", 0) + 1
            memory["marks"] = watermark.accumulate(
                memory.get("marks", 0), z, int(memory["tests"]), most=0.8 * needed
            )
        if memory["marks"] >= needed:
            memory["convicted"] = 1
            memory["odds"] = max(memory.get("odds", 0), memory["marks"] // math.log(10))
        return max(0.0, memory["marks"] / needed)

    def _note_abstentions(self, update: Update, found: list[Examination], marked: bool) -> None:
        self._notes = []
        blocks = update.history.probe(update.sent).values()
        large = any(block.size >= noise.FEWEST_WEIGHTS for block in blocks)
        if "noise" in self._parts and not (large and any(map(self._is_witnessed, self._witnessed))):
            self._notes.append(
                "The white-noise test abstained: no update showed what training looks like here."
                if large and any(one.measurable for one in found)
                else "The white-noise test abstained: the model or its updates are too small."
            )
        if update.history.marking and not marked and len(update.history.versions) > 1:
            self._notes.append(
                "The watermark test abstained: the model is too small, or too little of it changes."
            )
