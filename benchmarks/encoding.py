"""The sentence encoder's speed, beside that of stock sentence-transformers in float32."""

import time
from functools import partial

import numpy as np
import pandas as pd
import torch
from data import header, row, run
from sentence_transformers import SentenceTransformer

from skimbal._device import CPU, has_fast_bfloat16
from skimbal.backbones._sentences import DEFAULT_TEXT_ENCODER, SentenceEncoder

N_TEXTS = 500


def encoders():
    """Return each way to encode, stock first, once it has run."""
    stock = SentenceTransformer(DEFAULT_TEXT_ENCODER, device="cpu")
    ours = SentenceEncoder.load(DEFAULT_TEXT_ENCODER)
    found = {"stock": partial(stock.encode, normalize_embeddings=True)}
    for precision in ("float32", "bfloat16") if has_fast_bfloat16(CPU) else ("float32",):
        found[precision] = partial(ours.encode, precision=precision)
    for encode in found.values():
        encode(["Where is my bag?"])
    return found


def cpu_timed(encode, texts):
    """Return the embeddings, and the seconds that the process spent on them."""
    start = time.process_time()
    return encode(texts), time.process_time() - start


def speed(args):
    """Distinct training texts, on one thread. Stock cuts long texts short, which cosines show."""
    torch.set_num_threads(1)
    ways = encoders()
    header("texts", "encoder", "texts a second", "times stock", "cosine to stock: median", "least")
    for name in "airline_tweets", "wisesight", "clinc150_lt", "banking77":
        table = pd.read_csv(args.data / "text" / f"{name}.csv.gz")
        texts = table.text[~table.is_test].drop_duplicates().sample(N_TEXTS, random_state=0)
        results = {way: cpu_timed(encode, list(texts)) for way, encode in ways.items()}
        reference, stock_seconds = results["stock"]
        for way, (embeddings, seconds) in results.items():
            cosines = (embeddings * reference).sum(axis=1)
            agreement = f"{np.median(cosines):.5f}", f"{cosines.min():.5f}"
            row(name, way, N_TEXTS / seconds, stock_seconds / seconds, *agreement)
    print()
    header("encoder", "ms for one short text (median)")
    for way, encode in ways.items():
        times = [cpu_timed(encode, ["Where is my bag?"])[1] for _ in range(30)]
        row(way, 1000 * np.median(times))


if __name__ == "__main__":
    run(__doc__, speed)
