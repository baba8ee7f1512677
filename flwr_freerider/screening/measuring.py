"""Handing a round's replies to the contribution meter."""

from collections.abc import Callable, Collection, Sequence

from numpy.typing import ArrayLike

from flwr_freerider.contribution.meter import Meter, Submission
from flwr_freerider.contribution.resampling import LossError
from flwr_freerider.detection.weights import Weights
from flwr_freerider.screening.reasons import Note, loss_failed
from flwr_freerider.screening.sent import SentModel
from flwr_freerider.screening.stages import Decision, Judged, Read, weight_of

LossFunction = Callable[[Weights], ArrayLike]


def measure(
    meter: Meter,
    loss: LossFunction,
    models: Sequence[SentModel],
    judged: Sequence[Judged],
    aggregated: Sequence[Decision],
    suspects: Collection[Read],
) -> str:
    """Returns a note if the round could not be measured. A late or missing reply is passed over."""
    if len(models) != 1:
        return Note.SEVERAL_MODELS if models else ""
    (model,), weights = models, {decision.read: decision.weight for decision in aggregated}
    whole, submissions = model.arrays | model.weights, {}
    for one in sorted(judged, key=lambda one: (one.read.node_id, bool(one.update))):
        read = one.read
        if not (read.is_late or read.reply.error or read.sent.rung):
            is_fresh = one.update and not (read in suspects or one.finding.unchanged)
            reply = whole | read.weights if is_fresh else None
            claimed, weight = weight_of(read.reply.count), weights.get(read, 0.0)
            submissions[read.node_id] = Submission(read.node_id, reply, claimed, weight)

    def in_its_types(tried: Weights) -> ArrayLike:
        return loss(
            {key: tried[key].astype(array.dtype, copy=False) for key, array in whole.items()}
        )

    try:
        meter.measure(in_its_types, whole, list(submissions.values()))
    except LossError as error:
        return loss_failed(error)
    return ""
