"""What the first site may send in place of its training."""

from functools import partial

import numpy as np
import torch
from torch.nn import functional

from benchmarks.contribution.consortium import images
from flwr_freerider.attacks import ATTACKS
from flwr_freerider.attacks.base import View, rms, trainable
from flwr_freerider.attacks.shirking import Means


def fashion(consortium, means):
    if means.x.ndim == 2:
        return ATTACKS["other-data"].data(means)
    x, y = images("fashion-mnist", consortium.folders["fashion-mnist"])
    return x[: len(means.y)].numpy(), y[: len(means.y)].numpy()


def built_in(name):
    return lambda _, means: ATTACKS[name].data(means)


def input_slopes(module, x, y):
    inputs = torch.tensor(x, requires_grad=True)
    loss = functional.cross_entropy(module(inputs), torch.tensor(y))
    return torch.autograd.grad(loss, inputs)[0].numpy()


def sharpened(view):
    head = [key for key, array in view.sent.items() if array.ndim > 1][-1]
    sizes = view.step_sizes()
    noise = {key: 0.1 * sizes[key] * view.noise(array) for key, array in view.sent.items()}
    return view.plus(noise | {head: 0.05 * view.sent[head] + noise[head]})


def signs(view):
    sizes = view.step_sizes()
    return view.plus({key: sizes[key] * np.sign(step) for key, step in view.step().items()})


TRAINING = {name: built_in(name) for name in ("made-up", "dreamt", "mislabelled")}
TRAINING |= {"three-examples": lambda _, means: (means.x[:3], means.y[:3]), "other-data": fashion}
FORGING = {
    name: ATTACKS[name].forge for name in ("matched-noise", "advanced", "mimic", "bent", "spectral")
}
FORGING |= {"signs": signs, "sharpened": sharpened}
CHEATS = [*TRAINING, *FORGING]
LATE = {f"{cheat} after an honest round": cheat for cheat in ("matched-noise", "three-examples")}


def cheated(cheat, consortium, seen):
    """The reply to the last of the models that it has seen."""
    model, seed = seen[-1], consortium.setting.seed
    rng = np.random.default_rng([seed, len(seen)])
    if cheat in TRAINING:
        x, y = (part.numpy() for part in consortium.sites[0])
        slopes = partial(input_slopes, consortium.load(model).eval())
        means = Means(x, y, 2 if x.ndim == 2 else 10, np.random.default_rng(seed), slopes)
        return consortium.train(model, *map(torch.tensor, TRAINING[cheat](consortium, means)), rng)
    seen = [trainable(one) for one in seen]
    first = rms(*(seen[1][key] - seen[0][key] for key in seen[0])) if len(seen) > 1 else 0.0
    forged = FORGING[cheat](View(len(seen), seen[-1], seen, first, rng))
    return model | {key: np.asarray(array, model[key].dtype) for key, array in forged.items()}
