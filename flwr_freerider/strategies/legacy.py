"""`LegacyFreeRiderGuard`, for strategies from `flwr.server.strategy`."""

import copy
from collections.abc import Sequence
from typing import Any, TypeVar

from flwr.common import EvaluateIns, EvaluateRes, FitIns, FitRes, Parameters, Scalar
from flwr.server import ClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import FedAvg, Strategy

from flwr_freerider.report.entry import Phase
from flwr_freerider.screening.codec import Tensors
from flwr_freerider.screening.nodes import id_for
from flwr_freerider.screening.privacy import mean_metrics
from flwr_freerider.screening.reply import Part, Reply, metric_form, quoted, shares
from flwr_freerider.screening.sent import Call, Parcel
from flwr_freerider.strategies.base import Guard
from flwr_freerider.strategies.deferred import deferred_tensors, settled_tensors
from flwr_freerider.strategies.visibility import ManagerWithout

Copied = TypeVar("Copied")
Instruction = TypeVar("Instruction", FitIns, EvaluateIns)
Response = TypeVar("Response", FitRes, EvaluateRes)


class LegacyFreeRiderGuard(Guard[Strategy], Strategy):
    """`FreeRiderGuard` for legacy strategies and `NumPyClient`s. It takes the same options.

    Arrays have no names here, so `output_layer` is a position, such as "4".

    >>> LegacyFreeRiderGuard(FedAvg(), action="ban").report.free_riders
    set()
    """

    _wraps, _default = Strategy, FedAvg
    _has_aggregated = False

    def initialize_parameters(self, client_manager: ClientManager) -> Parameters | None:
        return self.strategy.initialize_parameters(self._visible(client_manager))

    def evaluate(
        self, server_round: int, parameters: Parameters
    ) -> tuple[float, dict[str, Scalar]] | None:
        return self.strategy.evaluate(server_round, parameters)

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        self._heed_privacy()
        # Only the replies show that a run uses secure aggregation, which needs one model for all.
        self._screen.may_be_summed |= server_round == 1 or not self._has_aggregated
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
        if results:
            self._has_aggregated, self._screen.may_be_summed = True, self._is_one_sum(results)
        if results and self._screen.may_be_summed:
            counts = self._screen.pass_on(self._read("train", results))
            parameters, metrics = self.strategy.aggregate_fit(server_round, results, failures)
            return parameters, {**(metrics or {}), **counts}

        def aggregate(offer: list[Reply]) -> tuple[Parameters | None, dict[str, Scalar]]:
            # A privacy wrapper would drop the round for a failure, which has a stand-in.
            errors = [] if any(reply.is_stand_in for reply in offer) else failures
            parameters, metrics = self.strategy.aggregate_fit(server_round, _offered(offer), errors)
            if isinstance(parameters, Parameters):
                parameters.tensors = settled_tensors(parameters.tensors)
            return parameters, metrics

        aggregator = self._aggregator("train", aggregate, lambda result: _tensors(result[0]))
        result, counts = self._screen.train(self._read("train", results), aggregator)
        parameters, metrics = result or (None, {})
        return parameters, {**(metrics or {}), **counts}

    def aggregate_evaluate(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, EvaluateRes]],
        failures: list[tuple[ClientProxy, EvaluateRes] | BaseException],
    ) -> tuple[float | None, dict[str, Scalar]]:
        def aggregate(offer: list[Reply]) -> tuple[float | None, dict[str, Scalar]]:
            return self.strategy.aggregate_evaluate(server_round, _offered(offer), failures)

        aggregator = self._aggregator("evaluate", aggregate)
        result, counts = self._screen.evaluate(self._read("evaluate", results), aggregator)
        loss, metrics = result or (None, {})
        return loss, {**(metrics or {}), **counts}

    def _is_one_sum(self, results: list[tuple[ClientProxy, FitRes]]) -> bool:
        """Flower's SecAgg workflows put it into every result. A privacy wrapper then copies it."""
        first, *others = (result.parameters for _, result in results)
        copied = (privacy := self._privacy()) is not None and privacy.outside
        return bool(others) and all(one is first or (copied and one == first) for one in others)

    def _visible(self, manager: ClientManager, *, hide: bool = True) -> ClientManager:
        banned = self._screen.banned
        return ManagerWithout(manager, banned, self._id, hide=hide) if banned else manager

    def _id(self, proxy: ClientProxy) -> int:
        """Flower's node id, or a stable one for a proxy that has only a name."""
        if proxy.cid.isdecimal():
            return int(proxy.cid)
        node_id = id_for(proxy.cid)
        self.report.names.setdefault(node_id, proxy.cid)
        return node_id

    def _send(
        self, phase: Phase, server_round: int, calls: list[tuple[ClientProxy, Instruction]]
    ) -> list[tuple[ClientProxy, Instruction]]:
        banned = self._screen.banned
        calls = [(proxy, call) for proxy, call in calls if self._id(proxy) not in banned]
        models = {id(call.parameters): call.parameters for _, call in calls}
        parcels = {identity: _parcel(parameters) for identity, parameters in models.items()}
        asked = [Call(self._id(proxy), parcels[id(call.parameters)]) for proxy, call in calls]
        swaps = self._screen.send(phase, server_round, asked)
        return [
            (proxy, _changed(call, parameters=_swapped(call.parameters, own)) if own else call)
            for (proxy, call), own in zip(calls, swaps, strict=True)
        ]

    def _reads_metrics(self, phase: Phase) -> bool:
        """Flower's own strategies read none, unless they are given a function for it."""
        setting = f"{'fit' if phase == 'train' else phase}_metrics_aggregation_fn"
        return bool(getattr(self.strategy, setting, True)) or not self._wraps_only_flower()

    def _read(self, phase: Phase, results: Sequence[tuple[ClientProxy, Response]]) -> list[Reply]:
        replies, reads_metrics = [], self._reads_metrics(phase)
        for proxy, result in results:
            reply = Reply((proxy, result), self._id(proxy), count=result.num_examples)
            if reads_metrics and result.metrics:
                forms = {key: metric_form(value) for key, value in result.metrics.items()}
                reply.parts = frozenset(Part("", key, form) for key, form in forms.items())
            if isinstance(result, FitRes):
                reply.tensors = _tensors(result.parameters)
                reply.others = [] if isinstance(result.parameters, Parameters) else [{}]  # trees
            elif metric_form(result.loss) != "finite metric":
                reply.doubt = f"its loss is {quoted(result.loss)}"
            replies.append(reply)
        return replies


def _offered(offer: list[Reply]) -> list[tuple[ClientProxy, Any]]:
    results = [_mended(reply) for reply in offer]
    real = [reply for reply in offer if not reply.is_stand_in]
    for _, result in results[len(real) :]:
        means = mean_metrics([reply.source[1].metrics for reply in real], shares(real))
        result.metrics = {key: means[key] for key in result.metrics}
    return results


def _mended(reply: Reply) -> tuple[ClientProxy, Any]:
    """A copy of the result as the wrapped strategy should see it."""
    proxy, result = reply.source
    result = _changed(result, num_examples=reply.count)
    if surplus := {part.key for part in reply.surplus}:
        result.metrics = {k: value for k, value in result.metrics.items() if k not in surplus}
    if reply.replacements and isinstance(result.parameters, Parameters):
        result.parameters = _changed(result.parameters, tensors=deferred_tensors(reply))
    return proxy, result


def _tensors(parameters: object) -> Tensors:
    """Some strategies pass a network and trees as a pair, of which this reads the network."""
    if isinstance(parameters, list | tuple) and parameters:
        parameters = getattr(parameters[0], "parameters", parameters[0])
    tensors = parameters.tensors if isinstance(parameters, Parameters) else []
    return {str(n): data if isinstance(data, bytes) else b"" for n, data in enumerate(tensors)}


def _parcel(parameters: object) -> Parcel:
    return Parcel(_tensors(parameters), markable=isinstance(parameters, Parameters))


def _swapped(parameters: Parameters, swaps: Tensors) -> Parameters:
    tensors = [swaps.get(str(n), data) for n, data in enumerate(parameters.tensors)]
    return _changed(parameters, tensors=tensors)


def _changed(original: Copied, **fields: object) -> Copied:
    """Unlike `dataclasses.replace`, this keeps attributes that a project has added."""
    twin = copy.copy(original)
    vars(twin).update(fields)
    return twin
