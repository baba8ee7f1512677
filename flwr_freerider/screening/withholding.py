"""Between a round's messages and the ladder: who is sent what, and what each reply has earned."""

from collections.abc import Collection, Sequence
from functools import cache

from flwr_freerider.detection.reasons import Excuse
from flwr_freerider.detection.standing import Assessment, Standing
from flwr_freerider.gate.holds import Cause
from flwr_freerider.gate.ladder import Ladder, Turn
from flwr_freerider.gate.rung import Rung, in_common
from flwr_freerider.report.entry import Phase
from flwr_freerider.screening.codec import Tensors, blanked
from flwr_freerider.screening.sent import Request, SentModel, Swap
from flwr_freerider.screening.stages import Decision, Judged

IN_MODEL, BESIDE_MODEL = "model/", "other/"


def rung_of(number: int, model: Tensors, requests: Sequence[Request]) -> Rung:
    return Rung(number, dict(model), in_common([_by_place(request) for request in requests]))


def swaps(
    ladder: Ladder, phase: Phase, number: int, requests: Sequence[Request]
) -> dict[Request, tuple[Swap, SentModel]]:
    """What those that are held back get in place of model `number`, with its arrays read."""
    found, read, blank = {}, dict[object, SentModel](), cache(blanked)
    for request in requests:
        rung = ladder.rung_for(request.node_id)
        ladder.note_sent(request.node_id, rung.number if rung else number)
        if rung:
            model = {
                key: _earlier_array(rung, phase, key, array) or blank(array)
                for key, array in request.model.items()
            }
            others = {
                place: rung.counterpart(BESIDE_MODEL + place, array) or blank(array)
                for place, array in request.other_arrays.items()
            }
            identity = rung.number, *map(id, model.values())
            read[identity] = read.get(identity) or SentModel.of(model, rung)
            found[request] = Swap(model, others), read[identity]
    return found


def turns(
    judged: Sequence[Judged], decisions: Sequence[Decision], convicted: Collection[int]
) -> list[Turn]:
    """One for each node. Of several replies, the best counts."""
    by_node: dict[int, Turn] = {}
    for one, decision in zip(judged, decisions, strict=True):
        node, rung = one.read.node_id, one.read.sent.rung
        if node not in by_node or by_node[node].failure:
            failure = Cause.CONVICTED if node in convicted else failure_of(one, decision)
            known = one.assessment or Assessment()
            is_unproven = known.standing == Standing.UNPROVEN and not known.is_promising
            by_node[node] = Turn(
                node, rung.number if rung else None, failure, one.update, is_unproven
            )
    return list(by_node.values())


def failure_of(one: Judged, decision: Decision) -> Cause | None:
    """Why a reply is no kept update, or would not be one for the current model."""
    rung = one.read.sent.rung
    if decision.status == "missing":
        return Cause.FAILED
    # No strategy is there to refuse an earlier model's reply, so it must be as readable as others.
    if decision.status == "rejected" or (rung and rung.past.peers and not one.update):
        return Cause.REJECTED
    if one.finding.flagged:
        return Cause.SUSPECT
    is_idle = one.finding.excuse == Excuse.PAUSE or one.finding.unchanged or one.read.is_echo
    return Cause.IDLE if is_idle else None


def _by_place(request: Request) -> dict[str, bytes]:
    model = {IN_MODEL + key: array for key, array in request.model.items()}
    return model | {BESIDE_MODEL + place: array for place, array in request.other_arrays.items()}


def _earlier_array(rung: Rung, phase: Phase, key: str, array: bytes) -> bytes | None:
    """A strategy may cut or code the model for training, but seldom for evaluation."""
    trained, own = rung.counterpart(IN_MODEL + key, array), rung.model.get(key)
    if phase == "train":
        return trained or own
    return own or trained
