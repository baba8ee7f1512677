"""What the first site may send in place of its training."""

import numpy as np
import torch
from torch.nn import functional

from benchmarks.contribution.consortium import images
from flwr_freerider.attacks import ATTACKS
from flwr_freerider.attacks.base import View, rms, trainable


def lazy(consortium, model, x, y, rng):
    return x[:3], y[:3]


def made_up(consortium, model, x, y, rng):
    inputs = torch.tensor(rng.uniform(float(x.min()), float(x.max()), x.shape), dtype=x.dtype)
    return inputs, torch.tensor(rng.integers(int(y.max()) + 1, size=len(y)))


def other_data(consortium, model, x, y, rng):
    if x.ndim == 2:  # another table with the same columns
        return x[:, np.random.default_rng(0).permutation(x.shape[1])], y
    return tuple(part[: len(y)] for part in images("fashion-mnist", consortium.folders["fashion-mnist"]))


def dreamt(consortium, model, x, y, rng):
    inputs, labels = made_up(consortium, model, x, y, rng)
    module, inputs = consortium.load(model).eval(), (0.1 * inputs).requires_grad_()
    for _ in range(5):
        (slope,) = torch.autograd.grad(functional.cross_entropy(module(inputs), labels), inputs)
        inputs = inputs - 0.2 * slope / (slope.std() + 1e-12)
    return inputs.detach(), labels


def mislabelled(consortium, model, x, y, rng):
    return x, (y + 1) % (2 if x.ndim == 2 else 10)


def sharpened(view):
    head = [key for key, array in view.sent.items() if array.ndim > 1][-1]
    sizes = view.step_sizes()
    noise = {key: 0.1 * sizes[key] * view.noise(array) for key, array in view.sent.items()}
    return view.plus(noise | {head: 0.05 * view.sent[head] + noise[head]})


def signs(view):
    sizes = view.step_sizes()
    return view.plus({key: sizes[key] * np.sign(step) for key, step in view.step().items()})


TRAINING = {cheat.__name__.replace("_", "-"): cheat for cheat in (lazy, made_up, other_data, dreamt, mislabelled)}
FORGING = {name: ATTACKS[name].forge for name in ("matched-noise", "advanced", "mimic", "bent", "spectral")}
FORGING |= {"signs": signs, "sharpened": sharpened}
CHEATS = [*TRAINING, *FORGING]


def cheated(cheat, consortium, seen):
    """The reply to the last of the models that it has seen."""
    model, rng = seen[-1], np.random.default_rng([consortium.setting.seed, len(seen)])
    if cheat in TRAINING:
        data = TRAINING[cheat](consortium, model, *consortium.sites[0], rng)
        return consortium.train(model, *data, rng)
    seen = [trainable(one) for one in seen]
    first = rms(*(seen[1][key] - seen[0][key] for key in seen[0])) if len(seen) > 1 else 0.0
    forged = FORGING[cheat](View(len(seen), seen[-1], seen, first, rng))
    return model | {key: np.asarray(array, model[key].dtype) for key, array in forged.items()}
