"""ABNZeroShotClassifier."""

import copy
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin, TransformerMixin
from sklearn.utils._param_validation import StrOptions
from torch import Tensor, nn

from skimbal import _params
from skimbal._base._data import FitArguments
from skimbal._base._inference import Inference
from skimbal._base._neural import text_encoder_name
from skimbal._base._novelty import RejectingClassifier
from skimbal._base._words import WordsMixin
from skimbal._defaults import Request, defaults
from skimbal._device import Placement, prediction_device, resolve_device, seeded
from skimbal._inputs import Reader, is_in_words, is_text, labels_of, matrix_keys
from skimbal._novelty import Novelty, Surprise
from skimbal._params import AUTO, unpack
from skimbal._typing import AttributeTable, Data, State
from skimbal._validation import Folds
from skimbal._zero_shot._candidates import candidate_mask, exclude_others
from skimbal._zero_shot._descriptions import Descriptions
from skimbal._zero_shot._examples import SHOTS, Examples, class_means, count_groups, is_scarce
from skimbal._zero_shot._heads import HIDDEN
from skimbal._zero_shot._network import AttributeNetwork, AttributeObjective
from skimbal._zero_shot._novelty import fit_surprise, with_descriptions
from skimbal._zero_shot._rehearsal import choose_lift, choose_scale
from skimbal._zero_shot._scores import Scores
from skimbal._zero_shot._trainer import AttributeTrainer
from skimbal._zero_shot._words import WordReader
from skimbal.backbones import has_trainable_weights
from skimbal.metrics import generalized_accuracy, mean_balanced_accuracy


@dataclass(kw_only=True, repr=False, eq=False)
class ABNZeroShotClassifier(WordsMixin, ClassifierMixin, TransformerMixin, RejectingClassifier):
    """A classifier that also names classes it has no examples of, from their descriptions.

    A description is a text, or a value for each attribute, such as "has stripes". A class is seen
    if it has examples, and unseen if it has only a description. The model scores how strongly a row
    shows each attribute, and compares those scores with each class's description.

    Left alone it would favour the seen classes, so the unseen ones are favoured by the factor
    ``gamma``. The fit chooses it by pretending that some seen classes are unseen. A class with only
    a few examples is judged by those and by its description, and is still favoured a little.
    ``with_classes`` adds classes or examples later. Changing ``gamma``, ``candidates`` or
    ``reject`` needs no new fit.

    Parameters
    ----------
    class_attributes : DataFrame, Series, dict or array-like, default=None
        A description of every class, seen or unseen: either a text or a row of numbers. Give a dict
        from class to description, a frame or Series indexed by class, a frame with a column of
        classes, or an array whose row ``i`` describes label ``i``. ``text_encoder`` reads texts.
        None gives an ordinary classifier.
    attribute_balance : float, default=0.1
        The weight of the paper's penalty, ``mean((W A_seen) ** 2)``, in gradient steps.
    gamma : float or "auto", default="auto"
        The factor by which unseen classes are favoured. A seen class wins only if its probability
        is over ``gamma`` times that of the best unseen one.
    candidates : {"all", "seen", "unseen"} or list, default="all"
        The classes that may be predicted.
    solver : {"ridge", "gradient"}, default="ridge"
        "ridge" starts from a closed form, which predicts each class's centre from its
        description, and trains on class-balanced rows. "gradient" is the paper's linear map,
        trained from a random start.
    hidden : {"auto", "linear", "magnitude", "rbf"}, default="auto"
        What the closed form reads: the features, the pattern of their distances from the median,
        or nearness to some centres. "auto" takes the one that does best on seen and held-out
        classes together.
    softmax : {"seen", "all"}, default="seen"
        The classes in the training softmax.
    centre_attributes : bool, default=True
        Whether the mean seen description is taken off before descriptions get unit length.
    n_rehearsals : int, default="auto"
        Fits with classes held out, to choose ``gamma``. "auto" is 5, or 1 if the backbone trains.
    {reject}
    {shared}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Every class, seen or unseen, in sorted order.
    seen_classes_, unseen_classes_ : ndarray
        Those that have had examples, and the rest.
    descriptions_ : ndarray of shape (n_classes, n_attributes)
        The classes' attributes, as they were scaled.
    gamma_ : float
        The value that "auto" stands for; 1 if there were too few seen classes to choose it.
    hidden_ : str or None
        The hidden layer in use.
    {fitted}

    Examples
    --------
    >>> import numpy as np
    >>> corners = {"a": [0, 0], "b": [0, 1], "c": [1, 0], "d": [1, 1]}
    >>> y = np.repeat(["a", "b", "c"], 50)
    >>> X = [corners[label] for label in y] + np.random.default_rng(0).normal(0, 0.1, (150, 2))
    >>> model = ABNZeroShotClassifier(class_attributes=corners, random_state=0).fit(X, y)
    >>> model.predict([[0, 1], [1, 1]]).tolist()
    ['b', 'd']
    """

    class_attributes: AttributeTable | None = None
    attribute_balance: float = 0.1
    gamma: float | str = "auto"
    candidates: str | Collection[Hashable] = "all"
    solver: str = "ridge"
    hidden: str = "auto"
    softmax: str = "seen"
    centre_attributes: bool = True
    n_rehearsals: int | str = "auto"

    _method, _network_class = "zero_shot", AttributeNetwork
    _stored = (*RejectingClassifier._stored, "gamma_", "hidden_")
    _parameter_constraints: ClassVar[dict[str, list[object]]] = {
        **RejectingClassifier._parameter_constraints,
        "class_attributes": [dict, "array-like", None],
        "attribute_balance": [_params.NON_NEGATIVE],
        "gamma": [AUTO, _params.POSITIVE],
        "candidates": [StrOptions({"all", "seen", "unseen"}), "array-like", set],
        "solver": [StrOptions({"ridge", "gradient"})],
        "hidden": [StrOptions({"auto", *HIDDEN})],
        "softmax": [StrOptions({"seen", "all"})],
        "centre_attributes": ["boolean"],
        "n_rehearsals": [AUTO, _params.COUNT],
    }

    def _fit(self, given: FitArguments) -> None:
        read = self._read(given)
        self._words = self._word_reader(read.reader)
        self._place(read.reader, resolve_device(self.device))
        folds = Folds.of(read.sample, given.groups, self.cv)
        data = self._learn_columns(read, folds, given)
        config = defaults(data.summary(), self._request())
        classes, ridge = data.labels.classes[0], self.solver == "ridge"
        described, labels = self.class_attributes is not None, classes[data.rows.y]
        counts = count_groups(data.rows.y, data.rows.groups, len(classes))
        trained = (counts > 0) & ~(is_scarce(counts) & described & ridge)
        for rows in filter(None, (data.rows, data.valid)):  # the other classes do not shape the map
            rows.codes = np.where(trained, np.cumsum(trained) - 1, -1)[rows.codes]
        table = Descriptions.read(self.class_attributes, classes, trained, counts > 0)
        if self._words:
            table = table.encoded(self._encode_words)
        run = self._start(data, config)
        trainer = AttributeTrainer(
            config=run.config,
            backbone=run.backbone,
            rows=data.rows,
            folds=folds,
            table=table,
            described=described,
            shared=self._words.shared_features() if self._words else None,
            ridge=ridge,
            centred=self.centre_attributes,
            softmax=self.softmax,
            hidden=self.hidden,
            verbose=self.verbose,
            checkpoint=run.checkpoint,
        )
        train, valid = run.split(wanted=False)
        train, valid = train[train.y >= 0], valid and valid[valid.y >= 0]
        if isinstance(network := run.network, AttributeNetwork):
            trainer.resume(network)
        else:
            network = trainer.new_network(train, np.ones(trainer.n_seen, dtype=bool))
        objective = AttributeObjective(trainer.n_seen, self.attribute_balance, ridge)
        self._keep(run.net(network, objective), run)
        trainer.train(self.net_, train, valid or None)
        self.hidden_ = trainer.layer and trainer.layer[0]

        # The default steps hardly move a solved head, so rehearsals do without them.
        by_default = (self.max_epochs, self.lr, self.optimizer) == ("auto", "auto", "adamw")
        rehearsals = trainer.rehearse(self.net_, polish=trainer.moves or not (ridge and by_default))
        lifts = [choose_lift(rehearsals[shots]) for shots in SHOTS if rehearsals[shots]] or [0.0]
        self._scale = choose_scale(rehearsals[0], lifts[0]) if rehearsals[0] else 1.0
        self.gamma_ = float(np.exp(np.clip(lifts[0] * self._scale, -700, 700)))
        earlier = vars(self).get("_examples")
        self._centred = self.centre_attributes
        self._adopt(table, trainer.gather(self.net_.module_, labels, counts, lifts, earlier))
        self._read_reject()
        self._described_surprise = fit_surprise(rehearsals[0])
        self._fit_novelty(data.rows, folds, read.sample, lambda i: trainer.recall(data.rows[i]))

    def _column_types(self, X: Data) -> Mapping[str | int, str] | None:
        """Compare a lone column of strings with descriptions in words, however short they are."""
        if not self.column_types and is_text(X) and is_in_words(self.class_attributes):
            return {0: "text"}
        return self.column_types

    def _word_reader(self, reader: Reader) -> WordReader | None:
        in_words = is_in_words(self.class_attributes)
        if self._continues and in_words != bool(self._words):
            raise ValueError("warm_start needs the seen classes' descriptions of the first fit.")
        if not in_words:
            return None
        if self._continues and self._words:
            return WordReader.for_fit(self._words.encoder, reader)
        return WordReader.load(text_encoder_name(self.text_encoder), reader)

    def _encode_words(self, texts: NDArray) -> NDArray:
        assert self._words is not None
        placement = Placement.on(prediction_device(self.device), self.precision, self.verbose)
        return self._words.attributes(texts, placement)

    def _request(self) -> Request:
        with seeded(0):  # building a module draws its first weights
            learns = has_trainable_weights(self.backbone)
        return replace(super()._request(), backbone_learns=learns)

    def _inference(self, finish: Callable[[Tensor], Tensor] | None = None) -> Inference:
        """Return the way to the classes' logits, or to ``finish`` of the hidden layer."""
        self._check_fitted()
        network, finish = self.net_.module_, finish or self._finish

        def output(x: Tensor, encoded: bool = False) -> Tensor:
            return finish(*network.predict(x, encoded))

        return Inference(self.net_.reader, network, output)

    def _fitted_modules(self) -> nn.Module:
        return nn.ModuleList([super()._fitted_modules(), self._described_surprise])

    def _known_classes(self) -> list[NDArray]:
        return [self.classes_]

    def _logits_inference(self) -> Inference:
        return self._inference(torch.clone)

    def _surprise(self, output: Tensor, novelty: Callable[..., Novelty]) -> tuple[Tensor, Tensor]:
        distances, described = self._scores.distances(output), ~self._table.seen
        shown = self._seen & described & ~np.isin(self.classes_, self._labels.classes[0])
        surprise = with_descriptions(
            novelty(), distances, described, shown, self._described_surprise
        )
        return self._finish(output), surprise

    def _get_state(self) -> State:
        own: State = {"table": vars(self._table), "centred": self._centred, "scale": self._scale}
        own["surprise"] = self._described_surprise.arrays
        own["words"] = self._words and self._words.get_state()
        return super()._get_state() | own | {"examples": self._examples and vars(self._examples)}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._centred, self._scale = state["centred"], state["scale"]
        self._described_surprise = Surprise(**state["surprise"])
        words = state.get("words")
        self._words = WordReader.from_state(words, self.net_.reader) if words else None
        self._adopt(
            Descriptions(**state["table"]), state["examples"] and Examples(**state["examples"])
        )

    def _scaling(self) -> str:
        # Without a network in between, the closed form chooses its own scaling.
        name, options = unpack(self.backbone)
        passes_through = isinstance(name, str) and name in ("auto", "linear") and not options
        return "centre" if passes_through and self.solver == "ridge" else super()._scaling()

    def _adopt(self, table: Descriptions, examples: Examples | None) -> None:
        self._table, self._examples, self.classes_ = table, examples, table.classes
        self._seen = table.seen if examples is None else table.seen | (examples.counts > 0)
        self.seen_classes_ = table.classes[self._seen]
        self.unseen_classes_ = table.classes[~self._seen]
        self.descriptions_ = table.scaled(table.seen, self._centred)
        self._scores = Scores(self.net_.module_, self.descriptions_, examples)

    def with_classes(
        self, table: AttributeTable | None = None, X: Data | None = None, y: ArrayLike | None = None
    ) -> Self:
        """Return a fitted copy that knows more classes, more examples or both, with no training.

        Parameters
        ----------
        table : DataFrame, Series, dict or array-like, default=None
            Descriptions like those of ``class_attributes``, in words or in numbers. It may repeat
            known classes, but not change their descriptions. An attribute that is left out, or NaN,
            is inferred from the others.
        X : table, texts or images, default=None
            Examples that the model has not had yet, of any described classes.
        y : array-like of shape (n_rows,), default=None
            Their labels.
        """
        self._check_fitted()
        if self.class_attributes is None:
            raise ValueError("with_classes needs a model that was fitted with class_attributes.")
        if X is None and y is not None:
            raise ValueError("y was given without X.")
        labels = self.classes_[:0] if X is None else np.asarray(labels_of(X, y))
        if labels.ndim != 1:
            raise ValueError(
                "with_classes needs y, with one label for each row of X. Its first argument is for "
                "descriptions, so give examples by name: with_classes(X=..., y=...)."
            )
        known, examples = self._table, self._examples
        if table is not None:
            with_examples = np.array([*self.seen_classes_.tolist(), *labels.tolist()], object)
            known = known.extended(table, with_examples, self._encode_words)
            examples = examples and examples.moved_to(
                np.searchsorted(known.classes, self.classes_), len(known.classes)
            )
        if len(labels):
            examples = self._with_examples(examples, known.classes, X, labels)
        twin = copy.copy(self)
        twin._adopt(known, examples)
        twin.class_attributes = self.class_attributes if table is None else known.as_dict()
        return twin

    def _with_examples(
        self, examples: Examples | None, classes: NDArray, X: Data, y: NDArray
    ) -> Examples:
        if examples is None:
            raise ValueError('Examples need a model that this release fitted with solver="ridge".')
        if unknown := set(y.tolist()) - set(classes.tolist()):
            raise ValueError(
                f"The labels {sorted(unknown)} have no description. Describe them in the same "
                "call: with_classes({label: description}, X, y)."
            )
        hidden = self._collect(self._inference(torch.clone), X).double().numpy()
        if len(hidden) != len(y):
            raise ValueError(f"X has {len(hidden)} rows, but y has {len(y)}.")
        places, distinct = np.searchsorted(classes, y), matrix_keys(hidden.astype("f4")).view(int)
        found, n, means = class_means(hidden, places, np.ones(len(y)), distinct)
        return examples.with_means(found, n, means @ self.net_.module_.projection.numpy(force=True))

    def _finish(self, hidden: Tensor) -> Tensor:
        """Return the classes' logits, with their lifts and ``gamma``."""
        scores, hidden = self._scores, hidden.double()
        bias = (scores.bias + scores.lift) * self._scale + self._log_gamma() * ~self._seen
        return hidden @ (scores.to_classes.to(hidden) * self._scale) + torch.tensor(bias).to(hidden)

    def _attribute_scores(self, hidden: Tensor) -> Tensor:
        return hidden.double() @ (self._scores.to_attributes.to(hidden.device) * self._scale)

    def _decide(self, logits: Tensor) -> Tensor:
        return self._among_candidates(logits).argmax(1, keepdim=True)

    def _decide_in_torch(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        logits = self._among_candidates(logits)
        return logits.argmax(1), logits.softmax(1)

    def _log_gamma(self) -> float:
        gamma = self.gamma_ if self.gamma == "auto" else self.gamma
        if isinstance(gamma, str) or not gamma > 0:
            raise ValueError(f'gamma must be "auto" or positive; got {gamma!r}.')
        return float(np.log(gamma))

    def class_scores(self, X: Data) -> NDArray:
        """Return the logits of all ``classes_``, with ``gamma`` applied and ``candidates`` not.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
        """
        return self._forward(X).numpy()

    def _among_candidates(self, logits: Tensor) -> Tensor:
        described = self.class_attributes is not None
        mask = candidate_mask(self.candidates, self.classes_, self._seen, described)
        return exclude_others(logits, mask)

    def decision_function(self, X: Data) -> NDArray:
        """Return the logits, far lower outside ``candidates``; for two classes, the log odds.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes)
        """
        logits = self._among_candidates(self._forward(X)).numpy()
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def predict_proba(self, X: Data) -> NDArray:
        """Return the probability of each of ``classes_``, which is 0 outside ``candidates``."""
        return self._among_candidates(self._forward(X)).softmax(1).numpy()

    def predict(self, X: Data) -> NDArray:
        """Return the likeliest of the ``candidates``."""
        self._check_fitted()
        return self._predict(X, lambda codes: self.classes_[codes[:, 0]])

    def transform(self, X: Data) -> NDArray:
        """Return the evidence for each attribute; 0 is what an average seen class shows.

        Returns
        -------
        ndarray of shape (n_rows, n_attributes)
            ``get_feature_names_out`` names the columns.
        """
        return self._as_features(self._collect(self._inference(self._attribute_scores), X))

    def explain(self, X: Data, label: Hashable = None) -> NDArray:
        """Return how much each attribute adds to the logit of the predicted class.

        An attribute counts for a class when the row shows it and the class has it, and also when
        the row lacks it and so does the class. What a class's own examples add is shared out among
        its most marked attributes.

        Parameters
        ----------
        X : table, texts or images
            The rows.
        label : default=None
            A class to explain for every row, in place of the predicted one.

        Returns
        -------
        ndarray of shape (n_rows, n_attributes)
            A row adds up to the class's logit before any class is favoured, as by ``gamma``.
        """
        self._check_fitted()
        named = self._named(label)

        def contributions(hidden: Tensor) -> Tensor:
            best = self._among_candidates(self._finish(hidden)).argmax(1).numpy(force=True)
            chosen = best if named is None else named.repeat(len(best))
            return torch.from_numpy(self._scores.contributions(hidden, chosen) * self._scale)

        return self._collect(self._inference(contributions), X).numpy()

    def _named(self, label: Hashable) -> NDArray | None:
        numbers = {name: i for i, name in enumerate(self.classes_.tolist())}
        return None if label is None else np.array([_params.lookup("label", label, numbers)])

    def _class_scores(self, logits: Tensor) -> list[Tensor]:
        return [self._among_candidates(logits)]

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray:
        """Return the attributes' names, or "attribute0", "attribute1", ... if they have none."""
        self._check_input_features(input_features)
        numbered = [f"attribute{i}" for i in range(self._table.values.shape[1])]
        return np.array(self._table.names or numbered, dtype=object)

    def score(
        self, X: Data, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the balanced accuracy.

        If ``y`` has both seen and unseen classes, it is the harmonic mean of that on each kind.
        """
        y, predicted = labels_of(X, y), self.predict(X)
        unseen = np.isin(y, self.unseen_classes_)
        if unseen.all() or not unseen.any():
            return mean_balanced_accuracy(y, predicted, sample_weight=sample_weight)
        return generalized_accuracy(
            y, predicted, unseen_classes=self.unseen_classes_, sample_weight=sample_weight
        ).harmonic_mean
