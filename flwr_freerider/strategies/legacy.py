"""`LegacyFreeRiderGuard`, for strategies from `flwr.server.strategy`."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from flwr.common import EvaluateIns, EvaluateRes, FitIns, FitRes, Parameters, Scalar
from flwr.server import ClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import FedAvg, Strategy

from flwr_freerider.report.record import Phase
from flwr_freerider.strategies.base import Guard
from flwr_freerider.strategies.codec import encode
from flwr_freerider.strategies.reply import Part, Reply, Tensors, kept, metric_form, quoted
from flwr_freerider.strategies.visibility import ManagerWithout

SECURE_AGGREGATION = (
    "Nobody was judged: under secure aggregation the server sees only the sum of the updates."
)

Instruction = TypeVar("Instruction", FitIns, EvaluateIns)
Response = TypeVar("Response", FitRes, EvaluateRes)


class LegacyFreeRiderGuard(Guard[Strategy], Strategy):
    """`FreeRiderGuard` for legacy strategies and `NumPyClient`s. It takes the same options.

    Arrays have no names here, so `output_layer` is a position, such as "4".

    >>> LegacyFreeRiderGuard(FedAvg(), action="ban").report.free_riders
    set()
    """

    _wraps, _default = Strategy, FedAvg
    _model = Parameters([], "")

    def initialize_parameters(self, client_manager: ClientManager) -> Parameters | None:
        return self.strategy.initialize_parameters(self._visible(client_manager))

    def evaluate(
        self, server_round: int, parameters: Parameters
    ) -> tuple[float, dict[str, Scalar]] | None:
        return self.strategy.evaluate(server_round, parameters)

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        self._model = parameters
        calls = self.strategy.configure_fit(server_round, parameters, self._visible(client_manager))
        return self._send("train", server_round, calls)

    def configure_evaluate(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, EvaluateIns]]:
        visible = self._visible(client_manager)
        calls = self.strategy.configure_evaluate(server_round, parameters, visible)
        return self._send("evaluate", server_round, calls)

    def aggregate_fit(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, FitRes]],
        failures: list[tuple[ClientProxy, FitRes] | BaseException],
    ) -> tuple[Parameters | None, dict[str, Scalar]]:
        # Flower's SecAgg workflows put the one unmasked sum into every result.
        hidden = len(results) > 1 and len({id(result.parameters) for _, result in results}) == 1
        self._screen.blind = SECURE_AGGREGATION * hidden
        usable, counts = self._receive("train", results)
        if usable and (sample_size := self._private_sample_size()):
            # See FreeRiderGuard._padded.
            proxy, typical = sorted(usable, key=lambda pair: pair[1].num_examples)[len(usable) // 2]
            absent = range(sample_size - len(usable))
            usable += [(proxy, replace(typical, parameters=self._model)) for _ in absent]
            failures = []
        parameters, metrics = None, dict[str, Scalar]()
        try:
            if usable:
                parameters, metrics = self.strategy.aggregate_fit(server_round, usable, failures)
        except ValueError as error:
            if len(usable) == len(results):
                raise
            # Bulyan, for one, raises when too few replies are left.
            self._screen.note(f"Aggregation failed, so the previous model stays: {error}")
        return parameters, {**metrics, **counts}

    def aggregate_evaluate(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, EvaluateRes]],
        failures: list[tuple[ClientProxy, EvaluateRes] | BaseException],
    ) -> tuple[float | None, dict[str, Scalar]]:
        usable, counts = self._receive("evaluate", results)
        if not usable:
            return None, {**counts}
        loss, metrics = self.strategy.aggregate_evaluate(server_round, usable, failures)
        return loss, {**metrics, **counts}

    def _visible(self, manager: ClientManager) -> ClientManager:
        banned = {self.report.names.get(n, str(n)) for n in self._screen.banned}
        banned |= {cid for cid, p in manager.all().items() if self._id(p) in self._screen.banned}
        return ManagerWithout(manager, banned) if banned else manager

    def _id(self, proxy: ClientProxy) -> int:
        """Flower's node id, or a stable one for a proxy that has only a name."""
        if proxy.cid.isdecimal():
            return int(proxy.cid)
        node_id = int.from_bytes(hashlib.sha256(proxy.cid.encode()).digest()[:8])
        self.report.names.setdefault(node_id, proxy.cid)
        return node_id

    def _send(
        self, phase: Phase, server_round: int, calls: list[tuple[ClientProxy, Instruction]]
    ) -> list[tuple[ClientProxy, Instruction]]:
        banned = self._screen.banned
        calls = [(proxy, call) for proxy, call in calls if self._id(proxy) not in banned]
        models = {self._id(proxy): _tensors(call.parameters) for proxy, call in calls}
        if swaps := self._screen.send(phase, server_round, models):
            marked = _swapped(calls[0][1].parameters, swaps)
            return [(proxy, replace(call, parameters=marked)) for proxy, call in calls]
        return calls

    def _receive(
        self, phase: Phase, results: Sequence[tuple[ClientProxy, Response]]
    ) -> tuple[list[tuple[ClientProxy, Response]], dict[str, int]]:
        replies = self._screen.receive(phase, [self._read(*result) for result in results])
        # Legacy strategies let each client report metrics of its own, so only oddities are cut.
        trim = 2 * sum(bool(reply.surplus) for reply in replies) <= len(kept(replies))
        usable = []
        for reply in kept(replies):
            proxy, result = reply.source
            surplus = {part.key for part in reply.surplus if trim}
            if surplus:
                reply.remarks.append(f"its extra {min(map(str, reply.surplus))} was left out")
            metrics = {key: value for key, value in result.metrics.items() if key not in surplus}
            result = replace(result, num_examples=reply.count, metrics=metrics)
            if reply.replacements:
                swaps = {key: encode(make()) for key, (_, make) in reply.replacements.items()}
                result.parameters = _swapped(result.parameters, swaps)
            usable.append((proxy, result))
        return usable, self._screen.close(phase, replies)

    def _read(self, proxy: ClientProxy, result: FitRes | EvaluateRes) -> Reply:
        parts = frozenset(Part("", key, metric_form(v)) for key, v in result.metrics.items())
        reply = Reply((proxy, result), self._id(proxy), count=result.num_examples, parts=parts)
        if isinstance(result, FitRes):
            reply.tensors = _tensors(result.parameters)
        elif metric_form(result.loss) != "finite metric":
            reply.refuse(f"its loss is {quoted(result.loss)}")
        return reply


def _tensors(parameters: Parameters) -> Tensors:
    return {str(position): data for position, data in enumerate(parameters.tensors)}


def _swapped(parameters: Parameters, swaps: Tensors) -> Parameters:
    return replace(parameters, tensors=list({**_tensors(parameters), **swaps}.values()))
