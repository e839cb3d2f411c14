"""Changes to our copy of a module that make it faster, and leave its results as they are."""

from itertools import pairwise

from torch import nn

# Layers whose backward pass does not read their output, so that a ReLU may overwrite it.
_OVERWRITABLE = (nn.Conv2d, nn.BatchNorm2d, nn.MaxPool2d)


def plain_sequences(module: nn.Module) -> list[nn.Sequential]:
    """Return the containers within a module that just run their layers in order."""
    return [
        part
        for part in module.modules()
        if isinstance(part, nn.Sequential) and type(part).forward is nn.Sequential.forward
    ]


def streamlined(module: nn.Module) -> nn.Module:
    """Pool before a ReLU and not after it, and let ReLUs work in place.

    Only a module that is sequences all the way down is changed: another ``forward`` might pick
    layers out by number.
    """
    sequences = plain_sequences(module)
    if len(sequences) < sum(next(part.children(), None) is not None for part in module.modules()):
        return module
    for sequence in sequences:
        for i in range(len(sequence) - 1):
            if type(sequence[i]) is nn.ReLU and type(sequence[i + 1]) is nn.MaxPool2d:
                sequence[i], sequence[i + 1] = sequence[i + 1], sequence[i]
        for i, (before, layer) in enumerate(pairwise(list(sequence)), start=1):
            if type(layer) is nn.ReLU and type(before) in _OVERWRITABLE:
                sequence[i] = nn.ReLU(inplace=True)
    return module
