"""Sending silent clients a damaged model, and keeping their answers from all but the detector."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from flwr_freerider.detection.damage import damaged, is_returned
from flwr_freerider.detection.history import History
from flwr_freerider.screening.codec import Tensors, encode
from flwr_freerider.screening.reply import Reply
from flwr_freerider.screening.sent import Call, SentModel

# A model as it goes out, and the arrays to swap into the strategy's message for that
Outgoing = tuple[SentModel, Tensors]


def with_questions(
    calls: Sequence[Call],
    outgoing: list[Outgoing],
    ask: Callable[[int], int | None],
    history: History,
) -> list[Outgoing]:
    """At least one client gets the true model, so that the strategy has a reply."""
    outgoing, asked = list(outgoing), 0
    questions: dict[tuple[SentModel, int], Outgoing] = {}
    for place in sorted(range(len(calls)), key=lambda place: calls[place].node_id):
        call, (model, swaps) = calls[place], outgoing[place]
        can_ask = call.parcel.markable and model.matrices and asked < len(calls) - 1
        if can_ask and (number := ask(call.node_id)) is not None:
            if (model, number) not in questions:
                arrays = damaged(model.weights, history, number)
                question = replace(model, weights=model.weights | arrays, in_place_of=model)
                encoded = {key: encode(array) for key, array in arrays.items()}
                questions[model, number] = question, {**swaps, **encoded}
            outgoing[place], asked = questions[model, number], asked + 1
    return outgoing


def as_echo(answer: Reply) -> Reply:
    """What the client would have sent had it not been asked, and whether it has answered."""
    model = answer.sent.in_place_of
    assert model is not None
    returned = answer.status == "kept" and is_returned(answer.sent.weights, answer.weights)
    return Reply(
        None,
        answer.node_id,
        count=answer.count,
        remarks=answer.remarks,
        sent=model,
        late=answer.late,
        weights=model.weights,
        answered=not returned,
    )
