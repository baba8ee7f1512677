"""Arrays that must go out unmarked."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from flwr_freerider.screening.codec import Tensors, readable
from flwr_freerider.screening.sent import LARGEST_NORM, SentModel, length, sample
from flwr_freerider.screening.stages import Read

COPY = 0.8  # the squared cosine above which one array is taken to hold another
MOST_ZEROS = 0.002  # more than this share of an array are a mask, and no accident
FEWEST_VALUES = 256  # a large array with no more is quantised


def delicate(model: SentModel, others: Sequence[Tensors]) -> set[str]:
    """Arrays with a property that clients may rely on, and that marks would break."""
    arrays = [*model.arrays.values(), *(a for other in others for a in readable(other).values())]
    twins = Counter(_corners(array) for array in arrays if array.size)
    return {
        key
        for key in model.matrices
        if twins[_corners(model.weights[key])] > 1
        or _is_constrained(model.samples[key])
        or _is_symmetric(model.weights[key])
    }


def masked(model: SentModel) -> set[str]:
    return {key for key, values in model.samples.items() if np.mean(values == 0) > MOST_ZEROS}


def is_remasked(replies: list[Read], key: str) -> bool:
    """Whether most clients put zeros back where there were marks."""
    places = replies[0].sent.marks[key].places
    zeros = [np.mean(r.weights[key].take(places) == 0) for r in replies if key in r.weights]
    return bool(zeros and np.median(zeros) > MOST_ZEROS)


def _corners(array: np.ndarray) -> tuple[int, float, float]:
    """What tied arrays share, even if one is transposed or reshaped."""
    return array.size, float(array.flat[0]), float(array.flat[-1])


def _is_constrained(values: np.ndarray) -> bool:
    """Of one sign, whole numbers or quantised."""
    return bool(
        values.min() >= 0
        or values.max() <= 0
        or (values == np.round(values)).all()
        or len(np.unique(values)) <= min(FEWEST_VALUES, values.size / 4)
    )


def _is_symmetric(array: np.ndarray) -> bool:
    if array.ndim < 2 or not array.shape[-1] == array.shape[-2] > 1:
        return False
    first_few = array[(slice(8),) * (array.ndim - 2)]  # of a stack, as a convolution's kernels are
    return np.allclose(first_few[..., 0, :], first_few[..., :, 0], atol=0)


def copied(read: Read) -> set[str]:
    """Sent arrays that the reply also holds under another name, where the marks would stay."""
    extras = [array for key, array in read.arrays.items() if key not in read.weights]
    extras += [array for other in read.reply.others for array in readable(other).values()]
    samples: dict[int, list[np.ndarray]] = defaultdict(list)
    for array in extras:
        if array.size and length(array) < LARGEST_NORM:
            samples[array.size] += [sample(array), sample(array.T)]
    return {
        key
        for key, sent in read.sent.samples.items()
        for own in samples[read.sent.weights[key].size]
        if (own @ sent) ** 2 > COPY * (own @ own) * (sent @ sent)
    }
