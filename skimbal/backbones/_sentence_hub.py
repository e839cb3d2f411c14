"""Reading a sentence-transformers model, from the hub or a folder, into plain data."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from skimbal.backbones._sentence_network import EncoderState, own_settings

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer
    from tokenizers import Tokenizer

_LONGEST_WINDOW = 2048  # attention's cost grows with its square
_HUB_PATIENCE = 10  # seconds


def read_model(name: str) -> EncoderState:
    """Return the state of the model that has this name on the hub, or is in this folder."""
    with _quietly():
        try:
            model = _open(name)
        except Exception as error:
            raise OSError(
                f"Could not load the text encoder {name!r}: {str(error).rstrip('.')}. Give "
                "text_encoder the folder of a sentence-transformers model, or do without one: "
                "text_encoder=None."
            ) from error
        return _describe(model)


def _open(name: str) -> "SentenceTransformer":
    is_local = os.path.isdir(name)
    if not is_local:
        if os.path.exists(name) or os.path.isabs(name) or name.startswith("."):
            raise FileNotFoundError("there is no such folder")
        name = name if "/" in name else f"sentence-transformers/{name}"
        is_local = _must_use_cache(name)

    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(
        name,
        device="cpu",
        local_files_only=is_local,
        trust_remote_code=False,
        model_kwargs={"dtype": torch.float32},
    )


def _must_use_cache(name: str) -> bool:
    """Say whether only an earlier download can serve, or raise the reason why nothing can.

    The hub is asked once. A download would retry for minutes, and then hide the cause.
    """
    import huggingface_hub as hub
    from huggingface_hub import errors

    url = hub.hf_hub_url(name, "config.json")
    try:
        hub.get_hf_file_metadata(url, timeout=_HUB_PATIENCE)
    except Exception as error:
        cache = os.environ.get("SENTENCE_TRANSFORMERS_HOME")
        if hub.try_to_load_from_cache(name, "modules.json", cache) is not None:
            return True
        if not isinstance(error, errors.HfHubHTTPError):
            cause = f"it is not downloaded yet, and the Hugging Face Hub is out of reach ({error})"
        elif (status := error.response.status_code) in (401, 403, 404):
            cause = f"no folder has that name, nor any model open to you on the hub (HTTP {status})"
        else:
            cause = f"the Hugging Face Hub is not serving it now (HTTP {status})"
        raise OSError(cause) from error
    return False


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide the bars and remarks of Hugging Face's libraries."""
    from huggingface_hub.utils import disable_progress_bars
    from transformers.utils.logging import set_tqdm_hook

    with ExitStack() as restore:
        for library in ("huggingface_hub", "sentence_transformers", "transformers"):
            logger = logging.getLogger(library)
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        restore.enter_context(disable_progress_bars("huggingface_hub"))
        hook = set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
        restore.callback(set_tqdm_hook, hook)
        yield


def _describe(model: "SentenceTransformer") -> EncoderState:
    first, *head = model
    transformer = getattr(first, "auto_model", None)
    if transformer is None:
        raise ValueError(
            f"A text encoder must begin with a Transformer; got {type(first).__name__}."
        )
    prompt = model.prompts.get(model.default_prompt_name or "") or ""
    tokenizer = _tokenizer(model, prompt)
    return {
        "transformer": own_settings(json.loads(transformer.config.to_json_string(use_diff=False))),
        "head": [_describe_layer(layer) for layer in head],
        "weights": _weights(transformer, head),
        "tokenizer": np.frombuffer(tokenizer.to_str().encode(), np.uint8),
        "windows": _windows(tokenizer, min(model.max_seq_length or 512, _LONGEST_WINDOW)),
        "n_unpooled": _count_unpooled(model, prompt),
        "width": model.get_embedding_dimension() or transformer.config.hidden_size,
    }


def _describe_layer(layer: nn.Module) -> tuple[str, dict[str, object]]:
    options = layer.get_config_dict()  # type: ignore[operator]
    if "activation_function" in options:
        options["activation_function"] = type(layer.activation_function).__name__
    return type(layer).__name__, options


def _weights(transformer: nn.Module, head: list[nn.Module]) -> dict[str, NDArray]:
    """Return the weights. The table of tokens, most of a multilingual model, is in float16."""
    table = transformer.get_input_embeddings().weight  # type: ignore[operator]
    network = nn.ModuleDict({"transformer": transformer, "head": nn.Sequential(*head)})
    return {
        key: (weight.half() if weight is table else weight.clone()).numpy(force=True)
        for key, weight in network.state_dict(keep_vars=True).items()
    }


def _tokenizer(model: "SentenceTransformer", prompt: str) -> "Tokenizer":
    """Return a tokenizer that adds the prompt, never truncates, and pads on the right."""
    from tokenizers import normalizers

    tokenizer = model.tokenizer.backend_tokenizer
    if prompt:
        later = [] if tokenizer.normalizer is None else [tokenizer.normalizer]
        tokenizer = type(tokenizer).from_str(tokenizer.to_str())  # the model keeps its own
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend(prompt), *later])
    tokenizer.no_truncation()
    tokenizer.enable_padding(
        pad_id=model.tokenizer.pad_token_id, pad_token=model.tokenizer.pad_token
    )
    return tokenizer


def _windows(tokenizer: "Tokenizer", size: int) -> dict[str, int]:
    """Count the tokens around every text: those that two unlike texts share."""
    one, other = tokenizer.encode("a"), tokenizer.encode("the")
    differs = [left != right for left, right in zip(one.ids, other.ids, strict=False)]
    n_closing = one.special_tokens_mask[::-1].index(0)
    return {"size": size, "n_opening": differs.index(True), "n_closing": n_closing}


def _count_unpooled(model: "SentenceTransformer", prompt: str) -> int:
    for layer in model:
        if prompt and not getattr(layer, "include_prompt", True):
            if "weightedmean" in str(layer.pooling_mode):
                raise ValueError("A text encoder that weighs tokens by place must pool its prompt.")
            return int(model.preprocess(["a"], prompt=prompt)["prompt_length"])
    return 0
