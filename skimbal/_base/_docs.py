"""The documentation of what the neural estimators share, written once."""

from inspect import cleandoc
from textwrap import dedent

_PARAMETERS = """
    backbone : str or torch.nn.Module, default="auto"
        "mlp", "linear" (features pass through), "cnn", "deepid2", a timm or torchvision name,
        or a module that maps a batch to features, which is copied. "auto" chooses by the data.
        Options such as ``backbone__hidden`` are those of :mod:`skimbal.backbones`.
    pretrained : bool, str or path, default="auto"
        Whether to download a named backbone's weights; or their timm tag; or a local file.
        "auto" takes them where they exist. In a table, it is for the columns of images.
    freeze_epochs : int, default="auto"
        Epochs before the backbone starts to train. "auto" never trains the automatic backbone for
        photographs, nor any pretrained one in ABNZeroShotClassifier; otherwise it is 0. A named
        backbone that stays frozen sees each image once.
    max_epochs : int, default="auto"
        A number gives exactly that many passes over the rows. "auto" sets a number of steps by
        the size of the data, and for tables stops early and keeps the best epoch.
    batch_size : int, default="auto"
        Rows in a step.
    lr : float, default="auto"
        The highest learning rate.
    optimizer : str or class, default="adamw"
        "adamw", "adam", "sgd" (with momentum 0.9) or a Torch optimizer's class. It takes options
        such as ``optimizer__momentum``.
    weight_decay : float, default="auto"
        Applies to weight matrices and filters.
    lr_scheduler : str, callable, class or None, default="auto"
        A factor on ``lr`` as a function of progress; see :mod:`skimbal.schedulers`. Or a Torch
        scheduler's class, with options such as ``lr_scheduler__gamma``. "auto" is "one_cycle",
        unless a callback sets the learning rate.
    augment : str, callable or None, default="auto"
        A function of a training batch; or any of "shift", "flip" and "cutout" joined by "+";
        or, for tables, "swap".
    input_shape : tuple of int or "as_given", default=None
        Reads flat rows as images of this shape, and resizes image files to it. "as_given" hands
        your own module the rows unchanged, even if they could be images.
    column_types : dict, default=None
        Overrules how columns are read. It maps a column's name, or an array column's number, to
        "number", "category", "time", "text", "vector", "image" or "ignore".
    text_encoder : str, path or None, default="auto"
        The sentence encoder, which reads a text's meaning: a sentence-transformers model's name or
        folder. "auto" downloads a multilingual one on first use. With None, a text is read by its
        spelling alone.
    standardize : bool, default=True
        Whether a table's numeric columns are scaled before they reach the backbone.
    validation_fraction : float, default=0.1
        The share of rows held out when calibration or a callback needs some. With several networks,
        each holds out a fold instead. 0 holds out nothing.
    cv : int, splitter or iterable of splits, default=None
        Chooses the held-out rows; ``TimeSeriesSplit(4)`` does so in time order. Each network takes
        one of the splits. If no network would then train on some rows, further networks train on
        all rows.
    cache_size : float, default=1000
        Megabytes of decoded image files to keep during a fit.
    cache_dir : path, default=None
        A folder that keeps what frozen, pretrained networks make of each image and text, so that
        a search or a later fit encodes none of them again.
    callbacks : list, default=None
        skorch callbacks, which are copied.
    device : str, default="auto"
        "cpu", "cuda" or "cuda:N". "auto" takes CUDA when there is one.
    precision : {"auto", "float32", "bfloat16"}, default="auto"
        "auto" uses bfloat16 on hardware that has it: for images, and to train the widest MLPs.
    warm_start : bool, default=False
        Whether ``fit`` continues from the fitted weights.
    checkpoint_dir : path, default=None
        A folder in which each epoch is saved, so that the same fit resumes after a crash.
    verbose : bool or "auto", default="auto"
        "auto" shows a progress bar for a long fit on a terminal or in a notebook.
    random_state : int, RandomState or None, default=None
        An integer makes fits on the CPU repeatable.
"""

_BLEND = """
    blend : str, list of str or None, default="auto"
        The members that join the networks in the stack: any of "trees" (extra trees), "boosting"
        (boosted trees) and "discriminant" (linear discriminant analysis). Held-out rows decide how
        much each counts. "auto" takes all that suit the size of the data, and none if you name a
        backbone. In a stack, each column of text is a member too. None uses the networks alone.
"""

_REJECT = """
    reject : dict, default=None
        Makes ``predict`` give a label of your choice to novel rows, which are of no known class, as
        in ``{"rate": 0.05, "label": "unknown"}``. The "rate" is the share of known rows that may
        get that label too. Changing it needs no new fit.
"""

_ATTRIBUTES = """
    net_ : skorch.NeuralNet
        The trained net.
    config_ : TrainConfig
        The settings of the fit, with what every "auto" became.
    columns_ : DataFrame
        For a table: how each column was read, and why any was left out.
    n_features_in_ : int
        Columns of a table, or values in an image.
    feature_names_in_ : ndarray of str
        The column names, if ``X`` had any.
"""

#: What each mark in a docstring stands for.
_MARKS = {"{shared}": _PARAMETERS, "{blend}": _BLEND, "{reject}": _REJECT, "{fitted}": _ATTRIBUTES}


def with_shared_parts(docstring: str) -> str:
    """Return a docstring with its marks replaced, whether or not Python removed its indentation."""
    docstring = cleandoc(docstring)
    for mark, text in _MARKS.items():
        docstring = docstring.replace(mark, dedent(text).strip())
    return docstring
