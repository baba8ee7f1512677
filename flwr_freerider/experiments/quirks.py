"""Honest clients with habits that could be mistaken for riding."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from flwr_freerider.attacks.base import rms, trainable
from flwr_freerider.client.job import Job, Outcomes, Trainer
from flwr_freerider.detection.weights import Weights

# From what a client was sent and what it trained, to what it replies
Edit = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]


def _sparse(share: float) -> Edit:
    def edit(sent: np.ndarray, trained: np.ndarray, _: np.random.Generator) -> np.ndarray:
        change = np.abs(trained - sent)
        return np.where(change >= np.quantile(change, 1 - share), trained, sent)

    return edit


def _quantised(_: np.ndarray, trained: np.ndarray, __: np.random.Generator) -> np.ndarray:
    spacing = np.abs(trained).max() / 127
    return np.asarray(np.round(trained / spacing) * spacing)


def _noisy(level: float) -> Edit:
    return lambda sent, new, rng: new + level * rms(new - sent) * rng.standard_normal(new.shape)


EDITS: dict[str, Edit] = {
    "float16": lambda _, trained, __: trained.astype(np.float16),
    "int8": _quantised,
    "top-10%": _sparse(0.1),
    "top-1%": _sparse(0.01),
    "random-10%": lambda sent, new, rng: np.where(rng.random(new.shape) < 0.1, new, sent),
    "signs": lambda sent, new, _: sent + np.sign(new - sent) * np.abs(new - sent).mean(),
    "weight-decay": lambda sent, trained, _: trained - 0.01 * sent,
    **{f"noise-{level:g}": _noisy(level) for level in (0.5, 1, 1.5, 2, 3, 5, 10, 20, 50)},
}


class QuirkyTrainer:
    """Every second client has the quirk, so that ordinary clients stand beside them.

    Args:
        quirk: One of `EDITS`, "frozen-body", "frozen-head", "mixing", "few-examples" or
            "one-class".
    """

    def __init__(self, train: Trainer, quirk: str) -> None:
        self._train, self._quirk = train, quirk
        self._last: dict[int, Weights] = {}

    def __call__(self, jobs: Sequence[Job]) -> Outcomes:
        outcomes = self._train([self._before(job) if job.client % 2 else job for job in jobs])
        return Outcomes.of(
            [
                replace(outcome, weights=self._after(job, outcome.weights))
                if job.client % 2
                else outcome
                for job, outcome in zip(jobs, outcomes, strict=True)
            ]
        )

    def _before(self, job: Job) -> Job:
        if self._quirk == "one-class":
            return replace(job, samples=job.samples[job.samples.y == job.samples.y[0]])
        if self._quirk == "few-examples":
            return replace(job, samples=job.samples[: 1 + job.client % 5])
        if self._quirk == "mixing" and (last := self._last.get(job.client)):
            mixed = {key: (value + last[key]) / 2 for key, value in trainable(job.weights).items()}
            return replace(job, weights=job.weights | mixed)
        return job

    def _after(self, job: Job, trained: Weights) -> Weights:
        self._last[job.client] = trained
        keys = list(trainable(trained))
        if self._quirk in EDITS:
            edit, rng = EDITS[self._quirk], np.random.default_rng([*job.seed, 1])
            edited = {key: edit(job.weights[key], trained[key], rng) for key in keys}
            return trained | {key: value.astype(np.float32) for key, value in edited.items()}
        frozen = {"frozen-body": keys[:-2], "frozen-head": keys[-2:]}.get(self._quirk, [])
        return trained | {key: job.weights[key] for key in frozen}
