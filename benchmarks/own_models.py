"""Small models as users write them, for which the engine has no hand-written layers."""

from torch import Tensor, nn
from torch.nn import functional


class Mlp(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.hidden, self.head = nn.Linear(784, 64), nn.Linear(64, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.hidden(x.view(-1, 784)).tanh())


class LeNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList([nn.Conv2d(1, 6, 5), nn.Conv2d(6, 16, 5)])
        self.hidden = nn.ModuleList([nn.Linear(256, 120), nn.Linear(120, 84)])
        self.head = nn.Linear(84, 10)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.convolutions:
            x = functional.max_pool2d(layer(x).relu(), 2)
        x = x.view(-1, 256)
        for layer in self.hidden:
            x = layer(x).relu()
        return self.head(x)
