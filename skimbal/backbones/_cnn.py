"""Small convolutional networks that train from scratch."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _block(n_in: int, n_out: int, pool: bool) -> list[nn.Module]:
    # Pooling straight after the convolution leaves a quarter of the work for the rest.
    pooling = [nn.MaxPool2d(2, ceil_mode=True)] if pool else []
    convolution = nn.Conv2d(n_in, n_out, 3, padding=1, bias=False)
    return [convolution, *pooling, nn.BatchNorm2d(n_out), nn.ReLU(inplace=True)]


class SmallCNN(nn.Sequential):
    """Pairs of 3 x 3 convolutions that halve the image until it is at most 4 pixels across.

    Parameters
    ----------
    shape : tuple of int
        An image's (channels, height, width).
    width : int, default=32
        Channels of the first pair. Each halving doubles them, up to eight times as many.
    """

    def __init__(self, shape: tuple[int, ...], width: int = 32) -> None:
        side, n_out = max(shape[1:]), width
        layers = _block(shape[0], n_out, pool=side > 16)
        side = -(-side // 2) if side > 16 else side
        while side > 4:
            n_in, n_out, side = n_out, min(2 * n_out, 8 * width), -(-side // 2)
            layers += _block(n_in, n_in, pool=False) + _block(n_in, n_out, pool=True)
        super().__init__(*layers, nn.Flatten())


class DeepID2(nn.Module):
    """The face network of Sun et al. (2014), with 160 features. It resizes images to 55 x 47.

    Parameters
    ----------
    shape : tuple of int
        An image's (channels, height, width).
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        stages = [(shape[0], 20, 4), (20, 40, 3), (40, 60, 3)]
        self.pooled = nn.Sequential(
            *(
                nn.Sequential(nn.Conv2d(*stage), nn.MaxPool2d(2), nn.ReLU(inplace=True))
                for stage in stages
            )
        )
        self.last = nn.Conv2d(60, 80, 2)
        self.features = nn.Linear(60 * 5 * 4 + 80 * 4 * 3, 160)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2:] != (55, 47):
            x = F.interpolate(x, (55, 47), mode="bilinear", antialias=x.shape[2] > 80)
        pooled = self.pooled(4 * x - 2)
        both = torch.cat([pooled.flatten(1), self.last(pooled).relu().flatten(1)], dim=1)
        return self.features(both).relu()


#: The names that ``backbone`` takes. Each class gets an image's shape, and then any options.
FROM_SCRATCH = {"cnn": SmallCNN, "deepid2": DeepID2}
