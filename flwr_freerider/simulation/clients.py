"""What a worker runs: anyone's ClientApp, or the built-in clients many at a time."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from flwr.app import Context, Error, Message
from flwr.clientapp import ClientApp
from flwr.common.constant import ErrorCode

Call = tuple[Message, Context]


class Clients(ABC):
    """Workers keep nothing between calls: each node's state travels with its message."""

    @abstractmethod
    def batches(self, calls: Sequence[Call]) -> list[list[Call]]:
        """Group a round's calls. The groups must not depend on the number of workers."""

    @abstractmethod
    def answer(self, calls: Sequence[Call]) -> list[Message]: ...

    def run(self, calls: Sequence[Call]) -> list[Call]:
        """Each reply with its node's new context. An exception becomes an error reply."""
        try:
            replies = self.answer(calls)
        except Exception as error:
            replies = [failure(message, error) for message, _ in calls]
        return [(reply, context) for reply, (_, context) in zip(replies, calls, strict=True)]


@dataclass(frozen=True)
class AppClients(Clients):
    app: ClientApp

    def batches(self, calls: Sequence[Call]) -> list[list[Call]]:
        size = min(20, len(calls) // 64 + 1)
        return [list(calls[start : start + size]) for start in range(0, len(calls), size)]

    def answer(self, calls: Sequence[Call]) -> list[Message]:
        return [self._answer(message, context) for message, context in calls]

    def _answer(self, message: Message, context: Context) -> Message:
        try:
            # Messages share their content, and an app is free to change its own.
            return self.app(copy.deepcopy(message), context)
        except Exception as error:
            return failure(message, error)


def failure(message: Message, error: BaseException) -> Message:
    reason = f"{type(error).__name__}: {error}"
    return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason), reply_to=message)
