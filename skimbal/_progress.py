"""Progress bars that keep to the ``verbose`` parameter."""

import sys
from typing import Any

from tqdm.auto import tqdm


def progress_bar(verbose: bool | int | str, iterable: Any = None, **options: Any) -> tqdm:
    """Return a bar; for "auto", one that appears only on a screen and after a few seconds."""
    if verbose == "auto":
        on_screen = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        return tqdm(iterable, disable=not on_screen, delay=3, **options)
    return tqdm(iterable, disable=not verbose, **options)
