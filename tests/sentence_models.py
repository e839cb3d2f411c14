"""Tiny, random sentence-transformers models, made with no download."""

import string

import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Pooling, Transformer
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers import AutoConfig, AutoModel, PreTrainedTokenizerFast

WIDTH = WINDOW = 32
WORDS = "the my was is not and bag lost late flight card good bad thanks query".split()  # noqa: SIM905


def tiny_tokenizer(template):
    """Knows a few words, and spells the others in letters and digits."""
    characters = string.ascii_lowercase + string.digits
    pieces = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", *WORDS, *characters, *string.punctuation]
    pieces += [f"##{character}" for character in characters]
    tokenizer = Tokenizer(models.WordPiece({piece: at for at, piece in enumerate(pieces)}))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.TemplateProcessing(
        template, special_tokens=[("[CLS]", 0), ("[SEP]", 2)]
    )
    names = {f"{name}_token": f"[{name.upper()}]" for name in ("cls", "pad", "sep", "unk")}
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, **names)


def save_tiny_model(
    folder, architecture="bert", head=None, prompt=None, template="[CLS] $A [SEP]", **options
):
    """Write a model, by default a BERT with mean pooling, and return its folder's name."""
    folder, tokenizer = str(folder), tiny_tokenizer(template)
    config = AutoConfig.for_model(
        architecture,
        vocab_size=len(tokenizer),
        hidden_size=WIDTH,
        intermediate_size=2 * WIDTH,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=2,
        max_position_embeddings=WINDOW + 2,
        initializer_range=0.1,
        pad_token_id=1,
        **dict.fromkeys(["bos_token_id", "cls_token_id"], 0),
        **dict.fromkeys(["eos_token_id", "sep_token_id"], 2),
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        AutoModel.from_config(config).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        layers = [Transformer(folder, max_seq_length=WINDOW), *(head or [Pooling(WIDTH)])]
    if prompt:
        options |= {"prompts": {"query": prompt}, "default_prompt_name": "query"}
    SentenceTransformer(modules=layers, device="cpu", **options).save(
        folder, create_model_card=False
    )
    return folder


def prose(n_words, seed=0):
    """Return a text that has one token a word."""
    return " ".join(np.random.default_rng(seed).choice(WORDS, n_words))
