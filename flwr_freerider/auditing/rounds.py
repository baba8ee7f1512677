"""`audit`: stored rounds are screened one by one, as a run's would."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord
from numpy.typing import ArrayLike

from flwr_freerider.auditing.archive import Archive, StoredRound
from flwr_freerider.auditing.files import read_weights
from flwr_freerider.auditing.limits import Allowance
from flwr_freerider.auditing.lineage import Fault, Lineage, Sketch
from flwr_freerider.detection.base import Detector
from flwr_freerider.detection.checks.base import Check
from flwr_freerider.detection.rounding import is_rounded
from flwr_freerider.detection.weights import Weights
from flwr_freerider.drill.play import screen_for
from flwr_freerider.errors import FreeRiderError
from flwr_freerider.report.snapshot import Report
from flwr_freerider.screening.aggregation import Aggregator
from flwr_freerider.screening.announcer import Listener
from flwr_freerider.screening.codec import encode
from flwr_freerider.screening.decoders import Decoder
from flwr_freerider.screening.nodes import id_for
from flwr_freerider.screening.options import Options
from flwr_freerider.screening.screen import Screen
from flwr_freerider.screening.sent import Request
from flwr_freerider.screening.stages import UNWEIGHTED, Received
from flwr_freerider.strategies.records import to_record
from flwr_freerider.text import in_rounds

NOT_JUDGED = (
    "Nobody was judged {}, where the global model {}. It may not be the model that was sent."
)
NO_STRATEGY = Aggregator("train", lambda _: True)
WRAPPERS = re.compile(r"^((_?module|_orig_mod)\.)+")  # of DataParallel, Opacus and torch.compile


def audit(
    folder: str | PathLike[str],
    *,
    detector: str | Detector = "default",
    false_accusation_rate: float = 1e-4,
    noisy_clients: bool = False,
    min_examples: int | None = None,
    require_work: bool = False,
    checks: Sequence[Check] = (),
    decode: Decoder | None = None,
    loss: Callable[[ArrayRecord], ArrayLike] | None = None,
    output_layer: str | None = None,
    drill: bool = False,
    on_event: Listener | None = None,
    seed: int = 0,
) -> Report:
    """Judge the rounds stored in a folder, and return a report like `guard.report`.

    Each round is a subfolder with `global.npz`, the model that was sent, and a file for each
    client's reply, named after the client. The files may also be .safetensors or PyTorch weights.
    The options are those of `FreeRiderGuard`.

    Examples:
        Here the client "west" sends one number for every weight, in each of three rounds.

        >>> import pathlib, tempfile
        >>> import numpy as np
        >>> rng = np.random.default_rng(0)
        >>> model = rng.normal(size=(4, 8))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     for number in (1, 2, 3):
        ...         (stored := pathlib.Path(folder, f"round-{number}")).mkdir()
        ...         np.savez(stored / "global.npz", w=model)
        ...         replies = model + 0.1 * rng.normal(size=(3, 4, 8))
        ...         for name, reply in zip(["north", "south", "east"], replies):
        ...             np.savez(stored / f"{name}.npz", w=reply)
        ...         np.savez(stored / "west.npz", w=np.full((4, 8), 0.01))
        ...         model = replies.mean(axis=0)
        ...     report = audit(folder)
        >>> [report.names[node_id] for node_id in report.free_riders]
        ['west']
    """
    options = Options.parse(
        detector=detector,
        false_accusation_rate=false_accusation_rate,
        noisy_clients=noisy_clients,
        min_examples=min_examples,
        require_work=require_work,
        checks=checks,
        decode=decode,
        loss=loss,
        output_layer=output_layer,
        drill=drill,
        on_event=on_event,
        seed=seed,
    )
    on_arrays = (lambda arrays: loss(to_record(arrays))) if loss else None
    archive, screen = Archive(Path(folder)), screen_for(options, on_arrays)
    rounds = [stored for stored in archive.rounds if stored.replies]  # not a final model alone
    if not rounds:
        raise FreeRiderError(f"{folder} holds global models, but no client's reply")
    lineage, faults = Lineage(), {}
    for stored in rounds:
        model, replies = _read(stored, as_weights=not decode)
        if fault := None if decode else lineage.fault(Sketch.of(model, [*replies.values()])):
            faults[stored.number] = fault
            _refuse_if_usual(rounds, faults)
        else:
            _play(screen, stored, model, replies, archive)
        del model, replies  # before the next round's are read
    notes = list(archive.notes)
    for fault in dict.fromkeys(faults.values()):
        numbers = [number for number in faults if faults[number] is fault]
        notes.append(NOT_JUDGED.format(in_rounds(numbers), fault.value))
    report = screen.report()
    config = {key: value for key, value in report.config.items() if key != "action"}
    all_notes = {**report.notes, **{note: [] for note in notes}}
    run_name = Path(folder).resolve().name
    return replace(report, notes=all_notes, config=config | {"audit": True}, run_name=run_name)


def _read(stored: StoredRound, *, as_weights: bool) -> tuple[Weights, dict[str, Weights]]:
    model, replies = read_weights(*stored.model), {}
    allowance = Allowance.beside(sum(array.nbytes for array in model.values()))
    for name, shards in stored.replies.items():
        reply = _tied_like(model, _keyed_like(model, read_weights(*shards, allowance=allowance)))
        # The global model may be stored with fewer digits than the echoes of it.
        keys = model.keys() & reply.keys()
        if as_weights and all(is_rounded(reply[key], model[key]) for key in keys):
            reply = {key: model.get(key, array) for key, array in reply.items()}
        replies[name] = reply
    return model, replies


def _keyed_like(model: Weights, reply: Weights) -> Weights:
    """In the model's order, and with its keys where only a wrapper's prefix differs."""
    bare = {WRAPPERS.sub("", key): key for key in model}
    own = {key if key in model else bare.get(WRAPPERS.sub("", key), key): key for key in reply}
    return {key: reply[own[key]] for key in [*model, *own] if key in own}


def _tied_like(model: Weights, reply: Weights) -> Weights:
    """With the model's keys for tied weights: `torch.save` keeps both, `save_pretrained` one."""
    shared = [key for key in model if key in reply]

    def twin(weights: Weights, key: str) -> str | None:
        flat = weights[key].ravel()
        if (flat == flat[:1]).all():  # layers that start as zeros are alike, but not tied
            return None
        return next((one for one in shared if np.array_equal(weights[one], weights[key])), None)

    sources = {key: key if key in reply else twin(model, key) for key in model}
    sources |= {key: key for key in reply if key not in model and twin(reply, key) is None}
    return {key: reply[source] for key, source in sources.items() if source is not None}


def _refuse_if_usual(rounds: list[StoredRound], faults: dict[int, Fault]) -> None:
    """A fault in many rounds is in how they were stored, so the others are in doubt too.

    A server may keep or roll back its model now and then, but not throughout.
    """
    misplaced = [number for number in faults if faults[number] is not Fault.REPEATED]
    later = len(rounds) - 1
    if rounds[0].number in faults or len(misplaced) > max(1, later / 3) or len(faults) == later:
        number = (misplaced or list(faults))[0]
        path = next(stored.model[0] for stored in rounds if stored.number == number)
        raise FreeRiderError(
            f"{path} {faults[number].value}. The replies do not build on the global model beside "
            f"them {in_rounds(faults)}: each round needs the model that its clients were sent"
        )


def _play(
    screen: Screen,
    stored: StoredRound,
    model: Weights,
    weights: dict[str, Weights],
    archive: Archive,
) -> None:
    replies = []
    for name, shards in stored.replies.items():
        count = archive.examples.get(name, UNWEIGHTED)
        replies.append(Received(shards[0], id_for(name), _tensors(weights.pop(name)), count))
        screen.recorder.names[id_for(name)] = name
    sent = _tensors(model)
    unsampled = {id_for(name): name for name in archive.unsampled.get(stored.number, ())}
    screen.recorder.names |= unsampled
    requests = [Request(reply.node_id, sent) for reply in replies]
    screen.send("train", stored.number, sent, requests, unsampled)
    screen.train(replies, NO_STRATEGY)


def _tensors(weights: Weights) -> dict[str, bytes]:
    return {key: encode(array) for key, array in weights.items()}
