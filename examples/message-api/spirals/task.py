"""The data and the model. Nothing here knows about Flower or the guard."""

import numpy as np

ARMS, HIDDEN = 3, 48
Model = dict[str, np.ndarray]


def load_points(seed: int, count: int = 240) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    arms, radii = rng.integers(ARMS, size=count), rng.uniform(0.2, 2, count)
    angles = 2 * np.pi * arms / ARMS + 2 * radii + rng.normal(0, 0.25, count)
    points = radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    return points.astype(np.float32), arms


def new_model() -> Model:
    rng = np.random.default_rng(0)
    shapes = {"input": (2, HIDDEN), "hidden": (HIDDEN, HIDDEN), "output": (HIDDEN, ARMS)}
    model = {name: rng.normal(0, shape[0] ** -0.5, shape) for name, shape in shapes.items()}
    model["bias"] = rng.normal(0, 1, HIDDEN)
    return {name: array.astype(np.float32) for name, array in model.items()}


def forward(model: Model, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    first = np.tanh(points @ model["input"] + model["bias"])
    second = np.tanh(first @ model["hidden"])
    return first, second, second @ model["output"]


def fit(model: Model, points: np.ndarray, arms: np.ndarray, epochs: int = 5) -> None:
    rng = np.random.default_rng()
    for _ in range(epochs):
        for batch in np.array_split(rng.permutation(len(arms)), len(arms) // 16):
            first, second, logits = forward(model, points[batch])
            odds = np.exp(logits - logits.max(axis=1, keepdims=True))
            at_output = odds / odds.sum(axis=1, keepdims=True) - np.eye(ARMS)[arms[batch]]
            at_second = at_output @ model["output"].T * (1 - second**2)
            at_first = at_second @ model["hidden"].T * (1 - first**2)
            rate = 0.1 / len(batch)
            model["output"] -= rate * second.T @ at_output
            model["hidden"] -= rate * first.T @ at_second
            model["input"] -= rate * points[batch].T @ at_first
            model["bias"] -= rate * at_first.sum(axis=0)


def accuracy(model: Model, points: np.ndarray, arms: np.ndarray) -> float:
    return float(np.mean(forward(model, points)[2].argmax(axis=1) == arms))
