"""A sentence encoder's plain description, and the Torch modules that are built from it."""

from dataclasses import dataclass
from typing import TypedDict

import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from skimbal._device import seeded

# A state may name only these. None of them fetches code or weights when it is built.
ARCHITECTURES = (
    *("albert", "bert", "camembert", "distilbert", "electra", "modernbert", "mpnet"),
    *("qwen3", "roberta", "xlm-roberta"),
)
HEAD_LAYERS = ("Dense", "Dropout", "LayerNorm", "Normalize", "Pooling")
ACTIVATIONS = ("GELU", "Identity", "ReLU", "Sigmoid", "SiLU", "Tanh")
# These settings hold paths, or name code to fetch.
_FOREIGN_SETTINGS = ("_", "auto_map", "attn_impl", "experts_impl", "name_or_path", "quantization")


class EncoderState(TypedDict):
    """All that defines a sentence encoder, as plain data."""

    transformer: dict[str, object]  # its configuration
    head: list[tuple[str, dict[str, object]]]  # each layer's kind and options
    weights: dict[str, NDArray]
    tokenizer: NDArray  # the bytes of its JSON
    windows: dict[str, int]
    n_unpooled: int  # leading tokens that pooling leaves out
    width: int


@dataclass(frozen=True)
class Windows:
    """How a text's tokens are cut into the fewest windows, of nearly equal lengths.

    Each window repeats the opening tokens (special ones and the prompt) and the closing ones.
    """

    size: int
    n_opening: int
    n_closing: int

    @property
    def n_repeated(self) -> int:
        return self.n_opening + self.n_closing

    @property
    def room(self) -> int:
        return self.size - self.n_repeated

    def cut(self, tokens: list[int]) -> list[list[int]]:
        """Return one text's windows; there are none if it has no token of its own."""
        end = len(tokens) - self.n_closing
        opening, body, closing = (
            tokens[: self.n_opening],
            tokens[self.n_opening : end],
            tokens[end:],
        )
        count = (len(body) + self.room - 1) // self.room
        return [
            opening + body[k * len(body) // count : (k + 1) * len(body) // count] + closing
            for k in range(count)
        ]


class WindowNetwork(nn.Module):
    """Maps windows of tokens, padded on the right, to float32 unit vectors."""

    def __init__(self, state: EncoderState) -> None:
        super().__init__()
        with seeded(0):  # new layers draw weights, which the state's replace
            self.transformer = _build_transformer(state["transformer"])
            self.head = nn.Sequential(*(_build_layer(*layer) for layer in state["head"]))
        self.load_state_dict({key: torch.tensor(array) for key, array in state["weights"].items()})
        self.n_unpooled, self.width = state["n_unpooled"], state["width"]
        self.float().requires_grad_(False).eval()

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        tokens = self.transformer(input_ids=input_ids, attention_mask=attention_mask)[0]
        places = torch.arange(input_ids.shape[1], device=input_ids.device)
        pooled = attention_mask * (places >= self.n_unpooled)
        features = self.head({"token_embeddings": tokens.float(), "attention_mask": pooled})
        return F.normalize(features["sentence_embedding"][:, : self.width])

    def tuned_for(self, device: torch.device, precision: str) -> "WindowNetwork":
        """Move to a device and a precision, and use its fastest products; not for tracing."""
        if precision == "bfloat16":
            for weight in self.transformer.parameters():  # buffers of positions keep their bits
                weight.data = weight.data.bfloat16()
        elif device.type == "cpu" and _has_fast_onednn():
            for path, layer in list(self.transformer.named_modules()):
                if isinstance(layer, nn.Linear):
                    self.transformer.set_submodule(path, _OneDNNLinear(layer))
        return self.to(device)


class TextNetwork(nn.Module):
    """Maps whole texts' tokens, padded on the right, to embeddings, in operations that export."""

    def __init__(self, state: EncoderState) -> None:
        super().__init__()
        self.network = WindowNetwork(state)
        self.windows = Windows(**state["windows"])
        self.eval()

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        windows = self.windows
        bodies = (attention_mask.sum(1) - windows.n_repeated).clamp(min=0)
        # An empty text gets a window too, so that the network never meets an empty batch.
        counts = ((bodies + windows.room - 1) // windows.room).clamp(min=1)
        slots = torch.arange(input_ids.shape[1] // windows.room + 1, device=input_ids.device)
        text, slot = (slots < counts[:, None]).nonzero(as_tuple=True)
        torch._check(text.shape[0] > 0)

        body, count = bodies[text, None], counts[text, None]
        start = slot[:, None] * body // count
        length = (slot[:, None] + 1) * body // count - start
        input_ids = F.pad(input_ids, (0, windows.n_repeated + 1))
        places = torch.arange(input_ids.shape[1], device=input_ids.device)
        places = places[: torch.sym_min(input_ids.shape[1], windows.size)]
        shift = torch.where(places < windows.n_opening + length, start, body - length)
        shift = torch.where(places < windows.n_opening, 0, shift)
        mask = (places < (length + windows.n_repeated).clamp(min=1)).long()
        vectors = self.network(input_ids[text[:, None], (places + shift) * mask], mask)

        by_slot = vectors.new_zeros(input_ids.shape[0], slots.shape[0], vectors.shape[1])
        by_slot[text, slot] = vectors
        return torch.where(bodies[:, None] > 0, F.normalize(by_slot.sum(1)), 0)


class _OneDNNLinear(nn.Module):
    """A linear layer that multiplies through oneDNN."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias

    def forward(self, rows: Tensor) -> Tensor:
        return F.linear(rows.to_mkldnn(), self.weight, self.bias).to_dense()


def _has_fast_onednn() -> bool:
    """Say whether oneDNN can use AVX-512, which Torch's own products skip on AMD's processors."""
    is_wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return is_wide and torch.backends.mkldnn.is_available()


def own_settings(config: dict[str, object]) -> dict[str, object]:
    """Return the settings of a transformer that describe only its layers."""
    return {key: value for key, value in config.items() if not key.startswith(_FOREIGN_SETTINGS)}


def check_parts(state: EncoderState) -> None:
    """Refuse a state that names anything but the known kinds of layer."""
    _check("architecture", state["transformer"]["model_type"], ARCHITECTURES)
    for kind, options in state["head"]:
        _check("layer", kind, HEAD_LAYERS)
        _check("activation", options.get("activation_function", "Identity"), ACTIVATIONS)


def _check(part: str, name: object, known: tuple[str, ...]) -> None:
    if name not in known:
        raise ValueError(f"A text encoder's {part} must be one of {known}; got {name!r}.")


def _build_transformer(settings: dict[str, object]) -> nn.Module:
    from transformers import AutoConfig, AutoModel

    options: dict = own_settings(settings) | {"use_cache": False, "dtype": None}
    return AutoModel.from_config(AutoConfig.for_model(**options), trust_remote_code=False)


def _build_layer(kind: str, options: dict[str, object]) -> nn.Module:
    from sentence_transformers.sentence_transformer import modules

    if activation := options.get("activation_function"):
        options = options | {"activation_function": getattr(nn, str(activation))()}
    return getattr(modules, kind)(**options)
