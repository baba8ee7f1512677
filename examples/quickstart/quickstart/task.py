"""The data and the model. Nothing here knows about Flower."""

import torch
from sklearn.datasets import load_digits
from torch import nn


def new_model() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 48), nn.ReLU(), nn.Linear(48, 10))


def load_share(index: int, shares: int) -> tuple[torch.Tensor, torch.Tensor]:
    pixels, digits = load_digits(return_X_y=True)
    return torch.tensor(pixels[index::shares] / 16).float(), torch.tensor(digits[index::shares])


def fit(model: nn.Module, pixels: torch.Tensor, digits: torch.Tensor) -> float:
    """Train for one epoch, and return the loss on the same examples afterwards."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    for batch in torch.randperm(len(digits)).split(16):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(pixels[batch]), digits[batch]).backward()
        optimizer.step()
    return nn.functional.cross_entropy(model(pixels), digits).item()
