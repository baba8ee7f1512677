"""Sending silent clients a damaged model, and keeping their answers from all but the detector."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from flwr_freerider.detection.damage import damaged, is_returned
from flwr_freerider.detection.history import History
from flwr_freerider.screening.codec import Tensors, encode
from flwr_freerider.screening.reasons import Problem
from flwr_freerider.screening.sent import Request, SentModel
from flwr_freerider.screening.stages import Read, Received

# A model as it goes out, and the arrays to swap into the strategy's message for that
Outgoing = tuple[SentModel, Tensors]


def with_questions(
    requests: Sequence[Request],
    outgoing: list[Outgoing],
    ask: Callable[[int], int | None],
    history: History,
) -> list[Outgoing]:
    """At least one client gets the true model, so that the strategy has a reply."""
    outgoing, asked = list(outgoing), 0
    questions: dict[tuple[SentModel, int], Outgoing] = {}
    for place in sorted(range(len(requests)), key=lambda place: requests[place].node_id):
        request, (model, swaps) = requests[place], outgoing[place]
        can_ask = request.payload.markable and model.matrices and asked < len(requests) - 1
        if can_ask and (number := ask(request.node_id)) is not None:
            if (model, number) not in questions:
                arrays = damaged(model.weights, history, number)
                question = replace(model, weights=model.weights | arrays, in_place_of=model)
                encoded = {key: encode(array) for key, array in arrays.items()}
                questions[model, number] = question, {**swaps, **encoded}
            outgoing[place], asked = questions[model, number], asked + 1
    return outgoing


def as_echo(answer: Read) -> Read:
    """What the client would have sent had it not been asked, and whether it has answered."""
    model = answer.sent.in_place_of
    assert model is not None
    is_sound = answer.is_usable and not answer.having(Problem.NON_FINITE)
    returned = is_sound and is_returned(answer.sent.weights, answer.weights)
    reply = Received(None, answer.node_id, count=answer.reply.count)
    return Read(reply, model, answer.is_late, weights=model.weights, answered=not returned)
