"""A frozen pretrained network that maps texts to unit vectors."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from skimbal._device import CPU, autocast, safe_threads, seeded
from skimbal._progress import progress_bar
from skimbal.backbones._sentence_hub import read_model
from skimbal.backbones._sentence_network import (
    EncoderState,
    TextNetwork,
    WindowNetwork,
    Windows,
    check_parts,
)

DEFAULT_TEXT_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_BATCH_TOKENS = {"cpu": 512, "cuda": 16_384}
_BATCHES_SORTED_TOGETHER = 32

_Window = tuple[int, list[int]]  # its text's row, and its tokens


class SentenceEncoder:
    """Embeds texts of any length. It never changes, so copies and threads share one."""

    def __init__(self, state: EncoderState) -> None:
        from tokenizers import Tokenizer

        check_parts(state)
        self._state = state
        self._windows = Windows(**state["windows"])
        self._tokenizer = Tokenizer.from_str(self.tokenizer_json)
        self._networks: dict[tuple[torch.device, str], WindowNetwork] = {}

    @staticmethod
    def load(name_or_folder: str | os.PathLike[str]) -> "SentenceEncoder":
        """Return a sentence-transformers model, by its name on the hub or from its folder."""
        name = os.path.expanduser(name_or_folder)
        files = sorted(Path(name).resolve().rglob("*")) if os.path.isdir(name) else []
        edition = tuple((file, file.lstat().st_mtime_ns) for file in files)
        with seeded(0), safe_threads():  # threads take turns, and the later ones find it loaded
            return _load(name, edition)

    @classmethod
    def from_state(cls, state: EncoderState) -> "SentenceEncoder":
        """Rebuild an encoder from :meth:`get_state`, with no download and no code of the data's."""
        return cls(state)

    def get_state(self) -> EncoderState:
        """Return the weights, the configuration and the tokenizer, as plain data to read."""
        return self._state

    def __reduce__(self) -> tuple[Callable[..., "SentenceEncoder"], tuple[EncoderState]]:
        return type(self), (self._state,)

    def __deepcopy__(self, memo: dict[int, object]) -> "SentenceEncoder":
        return self

    @property
    def width(self) -> int:
        """The length of an embedding."""
        return self._state["width"]

    @property
    def tokenizer_json(self) -> str:
        """The tokenizer of :meth:`traceable`: it adds the prompt and pads, and never truncates."""
        return self._state["tokenizer"].tobytes().decode()

    def traceable(self) -> nn.Module:
        """Return a new float32 module from ``(input_ids, attention_mask)`` to the embeddings."""
        return TextNetwork(self._state)

    def encode(
        self,
        texts: Sequence[str],
        device: torch.device = CPU,
        precision: str = "float32",
        verbose: bool | int | str = False,
    ) -> NDArray[np.float32]:
        """Return a unit vector for each text, or zeros for one that has no tokens, such as "".

        A text that is longer than the model's window gets the mean direction of its windows.
        """
        if precision not in ("float32", "bfloat16"):
            raise ValueError(f'precision must be "float32" or "bfloat16"; got {precision!r}.')
        rows = {text: row for row, text in enumerate(texts)}
        embeddings = np.zeros((len(texts), self.width), np.float32)
        with (
            safe_threads(),
            progress_bar(verbose, total=len(rows), desc="Encoding", unit=" texts") as bar,
        ):
            budget = _BATCH_TOKENS[device.type]
            for n_texts, windows in self._tokenize(rows, budget * _BATCHES_SORTED_TOGETHER):
                for batch in _batches(windows, budget):
                    owners, tokens = zip(*batch, strict=True)
                    np.add.at(embeddings, list(owners), self._embed(tokens, device, precision))
                bar.update(n_texts)
        norms = np.sqrt(np.einsum("ij,ij->i", embeddings, embeddings))
        embeddings /= norms.clip(min=1e-12)[:, None]
        for row, text in enumerate(texts):
            embeddings[row] = embeddings[rows[text]]
        return embeddings

    def _tokenize(self, rows: dict[str, int], budget: int) -> Iterator[tuple[int, list[_Window]]]:
        """Yield a number of texts and their windows, about ``budget`` tokens at a time."""
        windows: list[_Window] = []
        n_texts = n_tokens = 0
        for text in sorted(rows, key=len):
            tokens = self._tokenizer.encode(text).ids
            windows += [(rows[text], window) for window in self._windows.cut(tokens)]
            n_texts += 1
            n_tokens += len(tokens)
            if n_tokens >= budget:
                yield n_texts, windows
                windows, n_texts, n_tokens = [], 0, 0
        yield n_texts, windows

    def _embed(
        self, windows: Sequence[list[int]], device: torch.device, precision: str
    ) -> NDArray[np.float32]:
        network = self._network(device, precision)
        longest = max(map(len, windows))
        padded = [window + [-1] * (longest - len(window)) for window in windows]
        tokens = torch.tensor(padded, device=device)
        # The weights set the precision, whatever autocast the caller is in.
        with torch.inference_mode(), autocast(device, "float32"):
            return network(tokens.clamp(min=0), (tokens >= 0).long()).numpy(force=True)

    def _network(self, device: torch.device, precision: str) -> WindowNetwork:
        key = device, precision
        if key not in self._networks:
            with seeded(0):  # threads take turns, and the later ones find it built
                if key not in self._networks:
                    self._networks[key] = WindowNetwork(self._state).tuned_for(*key)
        return self._networks[key]


@lru_cache(maxsize=2)
def _load(name: str, edition: tuple[tuple[Path, int], ...]) -> SentenceEncoder:
    """Read a model once for each ``edition`` of its folder's files."""
    return SentenceEncoder(read_model(name))


def _batches(windows: list[_Window], budget: int) -> Iterator[list[_Window]]:
    """Group windows of like lengths, with about ``budget`` tokens in each group."""
    windows = sorted(windows, key=lambda window: -len(window[1]))
    start = 0
    while start < len(windows):
        stop = start + max(1, budget // len(windows[start][1]))
        yield windows[start:stop]
        start = stop
