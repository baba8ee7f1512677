"""The weights that all of a round's clients have in common, and the replies that fit them.

Clients may be sent sub-models of different widths. What those share is the leading corner of each
array. Usually all are sent one model, and the layout is simply its shapes.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from flwr_freerider.detection.weights import Weights, weight_matrices
from flwr_freerider.screening.reasons import Problem
from flwr_freerider.screening.sent import SentModel
from flwr_freerider.screening.stages import Read, is_quorum

Layout = dict[str, tuple[int, ...]]


def shared_layout(models: Sequence[SentModel]) -> Layout:
    """The shape of each corner that all the models have. It is empty if none is a weight."""
    layout: Layout = {}
    for key, array in models[0].weights.items() if models else ():
        shapes = [model.weights[key].shape for model in models if key in model.weights]
        if len(shapes) == len(models) and all(len(shape) == array.ndim for shape in shapes):
            layout[key] = tuple(map(min, zip(*shapes, strict=True)))
    return layout if layout and weight_matrices(cut(models[0].weights, layout)) else {}


def cut(weights: Weights, layout: Layout) -> Weights:
    """The corners of those arrays that the layout has."""
    return {
        key: weights[key] if weights[key].shape == shape else weights[key][tuple(map(slice, shape))]
        for key, shape in layout.items()
        if key in weights
    }


def comparable(replies: Sequence[Read], layout: Layout) -> set[Read]:
    """The replies whose training, if there is any, would show within the layout."""
    models = {reply.sent for reply in replies}
    covering = {model for model in models if _covers(model, layout)}
    wider = {model for model in models if _reaches_beyond(model, layout)}
    fitting = [reply for reply in replies if reply.sent in covering]
    # These may have trained arrays that the layout lacks, so unchanged weights prove nothing.
    elsewhere = {r for r in fitting if r.reply.has_other_arrays or r.mismatches or r.sent in wider}
    moved = {reply: _moved_keys(reply, layout) for reply in fitting} if elsewhere else {}
    movers = Counter(key for keys in moved.values() for key in keys)

    def is_comparable(reply: Read) -> bool:
        matrices = reply.sent.matrices
        # A client whose training diverged is broken, which is no evidence of riding.
        if any(mismatch.key in matrices for mismatch in reply.having(Problem.NON_FINITE)):
            return False
        keys = [key for key in matrices if key in reply.weights and key in layout]
        if reply in elsewhere and not moved[reply]:
            return any(is_quorum(movers[key], len(replies)) for key in keys)
        return bool(keys)

    return set(filter(is_comparable, fitting))


def _covers(model: SentModel, layout: Layout) -> bool:
    """Whether it has every corner. A late reply may answer a model that does not."""
    arrays = {
        k: array for k, array in model.weights.items() if array.ndim == len(layout.get(k, ()))
    }
    return {key: array.shape for key, array in cut(arrays, layout).items()} == layout


def _reaches_beyond(model: SentModel, layout: Layout) -> bool:
    has_unreadable_arrays = len(model.arrays) < len(model.tensors)
    return has_unreadable_arrays or any(
        layout.get(key) != model.weights[key].shape for key in model.matrices
    )


def _moved_keys(reply: Read, layout: Layout) -> list[str]:
    own, sent = cut(reply.weights, layout), cut(reply.sent.weights, layout)
    return [k for k in reply.sent.matrices if k in own and not np.array_equal(own[k], sent[k])]
