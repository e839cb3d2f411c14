"""The choice of device, on a host that pretends to have cards."""

import os

import pytest
import torch

from skimbal import _device
from skimbal._device import prediction_device, resolve_device


@pytest.fixture
def cards(monkeypatch):
    """Gives a function that sets how many cards are visible."""
    monkeypatch.setattr(_device, "_cuda_works", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)

    def show(n_cards):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: n_cards)

    show(1)
    return show


@pytest.mark.parametrize("n_cards, expected", [(1, "cuda:0"), (4, "cuda:3")])
def test_a_rank_gets_a_card_that_it_can_see(n_cards, expected, cards, monkeypatch):
    cards(n_cards)
    monkeypatch.setenv("LOCAL_RANK", "3")
    assert str(resolve_device("auto")) == str(prediction_device("cuda")) == expected


def test_a_process_forked_after_using_a_card_takes_the_cpu(cards, monkeypatch):
    assert prediction_device("auto").type == "cuda"
    child = os.getpid() + 1
    monkeypatch.setattr(os, "getpid", lambda: child)
    assert {prediction_device(device).type for device in ("auto", "cuda", "cuda:0")} == {"cpu"}
    with pytest.raises(ValueError, match=r"forked.*spawn"):
        resolve_device("cuda")
