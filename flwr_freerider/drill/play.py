"""Playing every built-in attack, round by round, until it is caught or has had its rounds."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from logging import getLogger

import numpy as np

from flwr_freerider.attacks import ABSENT, ATTACKS
from flwr_freerider.attacks.base import View, rms, trainable
from flwr_freerider.attacks.shirking import OtherData
from flwr_freerider.contribution.meter import LossFunction
from flwr_freerider.detection.base import Update
from flwr_freerider.detection.standing import Standing
from flwr_freerider.detection.weights import Weights
from flwr_freerider.drill.decoy import Decoy, same_layout
from flwr_freerider.drill.miniature import Miniature
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.report.entry import DrillResult
from flwr_freerider.screening.options import Options
from flwr_freerider.screening.reasons import described
from flwr_freerider.screening.screen import Screen
from flwr_freerider.state import Nested, Saved, Stateful
from flwr_freerider.storage import State

MOST_ROUNDS, MOST_PEERS = 30, 15
MODELS_KEPT = 3
DRILLED = [name for name, rider in ATTACKS.items() if not isinstance(rider, ABSENT)]
PLAYABLE = [name for name in DRILLED if not isinstance(ATTACKS[name], OtherData)]
NEEDS_DATA = DrillResult("It trains on data, which the server does not have.")
WAITING = DrillResult("No reply has been judged, so there was no round to play it in.")


def screen_for(options: Options, loss: LossFunction | None) -> Screen:
    """With a drill beside it, if the options ask for one."""
    screen = Screen(options, loss)
    screen.observer = Drill(screen) if options.drill else None
    return screen


class Drill(Stateful):
    """It reads the real updates and the history, and writes only the report's `drill`."""

    _decoys: Nested[dict[str, Decoy]]  # those that are still playing
    _seen: Saved[list[Weights]]
    _first_change: Saved[float] = 0.0

    def __init__(self, screen: Screen) -> None:
        self._screen, self._seen, blank = screen, [], screen.tracked.detector
        try:
            self._decoys = {name: Decoy(ATTACKS[name], copy.deepcopy(blank)) for name in PLAYABLE}
        except Exception as error:
            raise FreeRiderError(
                f"drill=True needs a detector and checks that copy.deepcopy can copy: {error}"
            ) from error
        screen.recorder.drill = {n: WAITING if n in PLAYABLE else NEEDS_DATA for n in DRILLED}

    def observe(self, round: int, updates: Sequence[Update]) -> None:
        prepared, results = cache(partial(self._prepare, updates)), self._screen.recorder.drill
        for name, decoy in list(self._decoys.items()):
            rng = np.random.default_rng([round, *name.encode()])
            try:
                peers = prepared()
                view = View(round, self._seen[-1], self._seen, self._first_change, rng)
                with np.errstate(all="ignore"):
                    results[name] = decoy.play(view, peers)
            except Exception as error:  # a drill must not cost the run
                getLogger("flwr").debug("The %s decoy raised:", name, exc_info=error)
                results[name] = DrillResult(f"It failed here with {described(error)}.")
            if results[name].caught or results[name].rounds in (0, MOST_ROUNDS):
                del self._decoys[name]
        if not self._decoys:
            self._seen = []

    def restore(self, state: State) -> None:
        self._decoys = {name: one for name, one in self._decoys.items() if name in state["decoys"]}
        super().restore(state)

    def _prepare(self, updates: Sequence[Update]) -> list[Update]:
        peers, keys = self._peers(updates)
        self._see({key: peers[0].sent[key] for key in keys})
        return peers

    def _peers(self, updates: Sequence[Update]) -> tuple[list[Update], list[str]]:
        """A few real updates in miniature, and the arrays that such replies hold."""
        history, convicted = updates[0].history, self._screen.recorder.having(Standing.CONVICTED)
        chosen = sorted(updates, key=lambda u: (u.node_id in convicted, history.rank(u.node_id, 0)))
        chosen = chosen[:MOST_PEERS]
        # The first lends its reply to the attacks that need a real one, so it should have trained.
        chosen.sort(key=lambda update: not _has_moved(update))
        first = chosen[0]
        keys = [
            k for k in trainable(first.sent) if any(u.reply[k] is not u.sent[k] for u in chosen)
        ]
        small = Miniature(history, first.sent)
        sents = {id(update.sent): update.sent for update in chosen}
        sents = {identity: small.cut(sent) for identity, sent in sents.items()}
        return [
            replace(u, sent=sents[id(u.sent)], reply=small.cut(u.reply), history=small)
            for u in chosen
        ], keys

    def _see(self, model: Weights) -> None:
        earlier = [old for old in self._seen if same_layout(old, model)]
        self._seen = [*earlier, model][-MODELS_KEPT:]
        if earlier and not self._first_change:
            self._first_change = rms(*(model[key] - earlier[-1][key] for key in model))


def _has_moved(update: Update) -> bool:
    return any(not np.array_equal(update.reply[k], v) for k, v in trainable(update.sent).items())
