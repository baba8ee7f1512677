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
from flwr_freerider.strategies.deferred import deferred_tensors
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
        self._stop_marking_if_clipped()
        # Privacy accounting assumes the sample's size and the population that it is drawn from.
        visible = self._visible(client_manager, hide=not self._privacy())
        calls = self.strategy.configure_fit(server_round, parameters, visible)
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
        screened, usable, counts = self._receive("train", results)
        parameters, metrics = None, dict[str, Scalar]()
        if usable:
            # A privacy wrapper would drop the round for a failure, which has a stand-in.
            failures = [] if self._privacy() else failures
            with self._surviving("train", screened):
                parameters, metrics = self.strategy.aggregate_fit(server_round, usable, failures)
        if parameters is not None:
            parameters = replace(parameters, tensors=list(parameters.tensors))
            if not self._screen.accepts(_tensors(parameters), _tensors(self._model)):
                parameters = None
        return parameters, {**metrics, **counts}

    def aggregate_evaluate(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, EvaluateRes]],
        failures: list[tuple[ClientProxy, EvaluateRes] | BaseException],
    ) -> tuple[float | None, dict[str, Scalar]]:
        screened, usable, counts = self._receive("evaluate", results)
        loss, metrics = None, dict[str, Scalar]()
        if usable:
            with self._surviving("evaluate", screened):
                loss, metrics = self.strategy.aggregate_evaluate(server_round, usable, failures)
        return loss, {**metrics, **counts}

    def _visible(self, manager: ClientManager, *, hide: bool = True) -> ClientManager:
        banned = self._screen.banned
        return ManagerWithout(manager, banned, self._id, hide=hide) if banned else manager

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
    ) -> tuple[list[Reply], list[tuple[ClientProxy, Response]], dict[str, int]]:
        """Every reply as screened, the results to aggregate, and the round's counts."""
        replies = [self._read(*result) for result in results]
        if not self._reads_metrics(phase):
            replies = [replace(reply, parts=frozenset()) for reply in replies]
        replies = self._screen.receive(phase, replies)
        # Legacy strategies let each client report metrics of its own, so only oddities are cut.
        trim = 2 * sum(bool(reply.surplus) for reply in replies) <= len(kept(replies))
        usable = []
        for reply in self._usable(phase, replies):
            proxy, result = reply.source
            surplus = {part.key for part in reply.surplus if trim}
            if surplus:
                reply.remarks.append(f"its extra {min(map(str, reply.surplus))} was left out")
            metrics = {
                key: reply.overrides.get(key, value)
                for key, value in result.metrics.items()
                if key not in surplus
            }
            result = replace(result, num_examples=reply.count, metrics=metrics)
            if reply.replacements:
                result.parameters = replace(result.parameters, tensors=deferred_tensors(reply))
            usable.append((proxy, result))
        return replies, usable, self._screen.close(phase, replies)

    def _reads_metrics(self, phase: Phase) -> bool:
        """Flower's own strategies read none, unless they are given a function for it."""
        setting = f"{'fit' if phase == 'train' else phase}_metrics_aggregation_fn"
        return bool(getattr(self.strategy, setting, True)) or not self._wraps_only_flower()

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
