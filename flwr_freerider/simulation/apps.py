"""Anyone's ClientApp, as a worker runs it."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode

from flwr_freerider.simulation.pool import Clients

Turn = tuple[Message, Context]  # a message or its reply, with the node's context


@dataclass(frozen=True)
class AppClients(Clients[Turn, Turn]):
    app: ClientApp

    def batches(self, calls: Sequence[Turn]) -> list[list[Turn]]:
        size = min(20, len(calls) // 64 + 1)
        return [list(calls[start : start + size]) for start in range(0, len(calls), size)]

    def run(self, calls: Sequence[Turn]) -> list[Turn]:
        return [self._answer(call) for call in calls]

    def failed(self, call: Turn, error: Exception) -> Turn:
        message, context = call
        failure = Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, f"{type(error).__name__}: {error}")
        return Message(failure, reply_to=message), context

    def _answer(self, call: Turn) -> Turn:
        message, context = call
        try:
            # Messages share their content, and an app is free to change its own.
            return self.app(copy.deepcopy(message), context), context
        except Exception as error:
            return self.failed(call, error)
