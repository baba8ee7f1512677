"""`LegacyFreeRiderGuard`, for strategies from `flwr.server.strategy`."""

import copy
from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar

from flwr.common import EvaluateIns, EvaluateRes, FitIns, FitRes, NDArrays, Parameters, Scalar
from flwr.server import ClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import FedAvg, Strategy

from flwr_freerider.errors import FreeRiderError
from flwr_freerider.report.entry import Phase
from flwr_freerider.screening.codec import Returned, Tensors, encode, readable, serialised
from flwr_freerider.screening.nodes import id_for
from flwr_freerider.screening.privacy import mean_metrics
from flwr_freerider.screening.reasons import Problem, Remark, quoted
from flwr_freerider.screening.sent import Request, Swap
from flwr_freerider.screening.stages import Decision, Received, ReplyPart, is_finite, shares
from flwr_freerider.strategies.base import Guard
from flwr_freerider.strategies.swapping import arrays_in_settings, swapped_settings
from flwr_freerider.strategies.visibility import ManagerWithout
from flwr_freerider.strategies.wrappers import privacy_around

Copied = TypeVar("Copied")
Instruction = TypeVar("Instruction", FitIns, EvaluateIns)
Response = TypeVar("Response", FitRes, EvaluateRes)


class LegacyFreeRiderGuard(Guard[Strategy], Strategy):
    """`FreeRiderGuard` for strategies from `flwr.server.strategy`. It takes the same options.

    Arrays have no names here, so `output_layer` is a position, such as "4". Flower does not tell
    these strategies when a run ends, so give `last_round` to have the summary logged.

    Examples:
        >>> from flwr.server import ServerAppComponents, ServerConfig
        >>> from flwr.server.strategy import FedAvg
        >>> guard = LegacyFreeRiderGuard(FedAvg(), action="ban", last_round=20)
        >>> components = ServerAppComponents(strategy=guard, config=ServerConfig(num_rounds=20))
    """

    _wraps, _default = Strategy, FedAvg
    _aggregation_hooks: ClassVar = {"train": "aggregate_fit", "evaluate": "aggregate_evaluate"}

    def initialize_parameters(self, client_manager: ClientManager) -> Parameters | None:
        return self.strategy.initialize_parameters(self._visible(client_manager))

    def evaluate(
        self, server_round: int, parameters: Parameters
    ) -> tuple[float, dict[str, Scalar]] | None:
        return self.strategy.evaluate(server_round, parameters)

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        # Privacy accounting assumes the sample's size and the population that it is drawn from.
        visible = self._visible(client_manager, hide=not privacy_around(self))
        calls = self.strategy.configure_fit(server_round, parameters, visible)
        return self._send("train", server_round, parameters, calls, client_manager)

    def configure_evaluate(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, EvaluateIns]]:
        visible = self._visible(client_manager)
        calls = self.strategy.configure_evaluate(server_round, parameters, visible)
        return self._send("evaluate", server_round, parameters, calls, client_manager)

    def aggregate_fit(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, FitRes]],
        failures: list[tuple[ClientProxy, FitRes] | BaseException],
    ) -> tuple[Parameters | None, dict[str, Scalar]]:
        if self._is_one_sum(results):
            counts = self.screen.train_unseen(self._read("train", results))
            parameters, metrics = self.strategy.aggregate_fit(server_round, results, failures)
            self._sum_up_if_last(server_round)
            return parameters, {**(metrics or {}), **counts}

        def aggregate(offer: list[Decision]) -> tuple[Parameters | None, dict[str, Scalar]]:
            # A privacy wrapper would drop the round for a failure, which has a stand-in.
            errors = [] if any(reply.is_stand_in for reply in offer) else failures
            return self.strategy.aggregate_fit(server_round, _offered(offer), errors)

        aggregator = self._aggregator("train", aggregate, lambda result: _tensors(result[0]))
        result, counts = self.screen.train(self._read("train", results), aggregator)
        self._sum_up_if_last(server_round)
        parameters, metrics = result or (None, {})
        return parameters, {**(metrics or {}), **counts}

    def aggregate_evaluate(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, EvaluateRes]],
        failures: list[tuple[ClientProxy, EvaluateRes] | BaseException],
    ) -> tuple[float | None, dict[str, Scalar]]:
        def aggregate(offer: list[Decision]) -> tuple[float | None, dict[str, Scalar]]:
            return self.strategy.aggregate_evaluate(server_round, _offered(offer), failures)

        aggregator = self._aggregator("evaluate", aggregate)
        result, counts = self.screen.evaluate(self._read("evaluate", results), aggregator)
        loss, metrics = result or (None, {})
        return loss, {**(metrics or {}), **counts}

    @staticmethod
    def _as_model(arrays: Returned) -> NDArrays | Parameters:
        if len(weights := readable(arrays)) < len(arrays):
            return Parameters(list(serialised(arrays).values()), "")
        return [array.copy() for array in weights.values()]

    def _is_one_sum(self, results: list[tuple[ClientProxy, FitRes]]) -> bool:
        """Flower's SecAgg workflows put it into every result. A privacy wrapper then copies it."""
        if len(results) < 2:
            return False
        first, *others = (result.parameters for _, result in results)
        copied = (privacy := privacy_around(self)) is not None and privacy.outside
        return all(one is first or (copied and one == first) for one in others)

    def _visible(self, manager: ClientManager, *, hide: bool = True) -> ClientManager:
        banned = self.screen.access.banned()
        return ManagerWithout(manager, banned, self._id, hide=hide) if banned else manager

    def _id(self, proxy: ClientProxy) -> int:
        """Flower's node id, or a stable one for a proxy that has only a name."""
        if proxy.cid.isdecimal():
            return int(proxy.cid)
        node_id = id_for(proxy.cid)
        self.screen.recorder.names.setdefault(node_id, proxy.cid)
        return node_id

    def _send(
        self,
        phase: Phase,
        server_round: int,
        parameters: Parameters,
        calls: list[tuple[ClientProxy, Instruction]],
        manager: ClientManager,
    ) -> list[tuple[ClientProxy, Instruction]]:
        banned = self.screen.access.banned()
        calls = [(proxy, call) for proxy, call in calls if self._id(proxy) not in banned]
        distinct = {id(call.parameters): call.parameters for _, call in calls}
        models = {identity: _tensors(parameters) for identity, parameters in distinct.items()}
        withholds = self.screen.access.withholds
        if withholds:
            self._refuse_outer_privacy()
        requests = [
            Request(
                self._id(proxy),
                models[id(call.parameters)],
                other_arrays=_other_arrays(call) if withholds else {},
            )
            for proxy, call in calls
        ]
        connected = list(map(self._id, [*manager.all().values()])) if self.screen.needs_roll else []
        swaps = self.screen.send(phase, server_round, _tensors(parameters), requests, connected)
        return [
            (proxy, _swapped(call, swaps[request]) if request in swaps else call)
            for (proxy, call), request in zip(calls, requests, strict=True)
        ]

    def _read(
        self, phase: Phase, results: Sequence[tuple[ClientProxy, Response]]
    ) -> list[Received]:
        # Flower's own strategies read no metrics, unless they are given a function for it.
        setting = f"{'fit' if phase == 'train' else phase}_metrics_aggregation_fn"
        reads_metrics = getattr(self.strategy, setting, True) or not self._aggregates_as_flower(
            phase
        )
        return [_received(self._id(one[0]), one, reads_metrics=reads_metrics) for one in results]


def _other_arrays(call: FitIns | EvaluateIns) -> Tensors:
    if not isinstance(call.parameters, Parameters):
        kind = type(call.parameters).__name__
        raise FreeRiderError(f'action="withhold" cannot swap a model that travels as a {kind}')
    return arrays_in_settings(call.config)


def _swapped(call: Instruction, swap: Swap) -> Instruction:
    parameters = _changed(call.parameters, tensors=list(swap.model.values()))
    config = swapped_settings(call.config, swap.other_arrays)
    return _changed(call, parameters=parameters, config=config)


def _received(
    node_id: int, source: tuple[ClientProxy, Response], *, reads_metrics: bool
) -> Received:
    _, result = source
    metrics = result.metrics if reads_metrics and result.metrics else {}
    parts = frozenset(ReplyPart.metric("", key, value) for key, value in metrics.items())
    if isinstance(result, FitRes):
        has_trees = not isinstance(result.parameters, Parameters)
        tensors = _tensors(result.parameters)
        return Received(source, node_id, tensors, result.num_examples, has_trees, parts)
    doubt = (
        None if is_finite(result.loss) else Remark(Problem.BAD_METRIC, "loss", quoted(result.loss))
    )
    return Received(source, node_id, count=result.num_examples, parts=parts, doubt=doubt)


def _offered(offer: list[Decision]) -> list[tuple[ClientProxy, Any]]:
    results = [_mended(decision) for decision in offer]
    real = [decision for decision in offer if not decision.is_stand_in]
    for _, result in results[len(real) :]:
        means = mean_metrics([one.read.reply.source[1].metrics for one in real], shares(real))
        result.metrics = {key: means[key] for key in result.metrics}
    return results


def _mended(decision: Decision) -> tuple[ClientProxy, Any]:
    """The result as the wrapped strategy should see it."""
    proxy, result = decision.read.reply.source
    if not (decision.remarks or decision.replacements):
        return proxy, result
    result = _changed(result, num_examples=decision.count)
    if decision.replacements and isinstance(result.parameters, Parameters):
        replaced = {key: encode(array) for key, array in decision.replacements.items()}
        tensors = list({**decision.read.reply.tensors, **replaced}.values())
        result.parameters = _changed(result.parameters, tensors=tensors)
    return proxy, result


def _tensors(parameters: object) -> Tensors:
    """Some strategies pass a network and trees as a pair, of which this reads the network."""
    if isinstance(parameters, list | tuple) and parameters:
        parameters = getattr(parameters[0], "parameters", parameters[0])
    tensors = parameters.tensors if isinstance(parameters, Parameters) else []
    return {str(n): data if isinstance(data, bytes) else b"" for n, data in enumerate(tensors)}


def _changed(original: Copied, **fields: object) -> Copied:
    """Unlike `dataclasses.replace`, this keeps attributes that a project has added."""
    twin = copy.copy(original)
    vars(twin).update(fields)
    return twin
