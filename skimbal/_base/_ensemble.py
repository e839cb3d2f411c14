"""The steps from a run to a stack, which DCLClassifier and TripletFeatureExtractor both take."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from skimbal._base._run import Run
from skimbal._device import seeded
from skimbal._inputs import Band, TableReader, group_by_width
from skimbal._inputs.columns import Embedding
from skimbal._members import (
    FAMILIES,
    Candidate,
    ClassifierNetwork,
    ClassifierObjective,
    Linear,
    Task,
    TextScores,
)
from skimbal._params import AUTO, POSITIVE_COUNT
from skimbal._stack import Stack
from skimbal._training import Net, Rows, column_relevance
from skimbal.backbones import PackedMLP

#: The constraints on the parameters that both estimators have.
CONSTRAINTS: dict[str, list[object]] = {
    "n_members": [AUTO, POSITIVE_COUNT],
    "blend": [str, list, tuple, None],
}
# Held-out rows of each class that judge an epoch, and the most logits that they may have in all;
# and the same for those that weigh the members and set thresholds.
_MONITORED, _SCORED = (1000, 2**19), (20_000, 2**21)
# The members beside the networks read at most this many rows of a class, and values in all.
_MOST_ROWS, _MOST_VALUES = 32_000, 2**26


@dataclass
class Ensemble:
    """A run's networks, and the rows on which they and the other members train and are tested."""

    run: Run
    network: ClassifierNetwork
    train: Rows
    valid: Rows | None
    relevance: NDArray | None

    @classmethod
    def of(
        cls,
        run: Run,
        head_on_embedding: bool = True,
        cosine_scale: float | None = None,
        by_class: bool = False,
    ) -> Self:
        """Build the networks and split the rows; ``by_class`` holds out whole classes."""
        data, config, network = run.data, run.config, run.network
        if not isinstance(network, ClassifierNetwork):
            with seeded(config.seed):
                network = ClassifierNetwork(
                    run.backbone,
                    data.labels.sizes,
                    config.n_networks,
                    config.embedding_size,
                    head_on_embedding,
                    cosine_scale,
                    group_by_width(data.labels.sizes),
                    config.n_judges,
                    config.views,
                )
        if config.pretrained and config.freeze_epochs >= config.max_epochs and not config.augment:
            data.rows = run.encoded(data.rows)  # so that the backbone sees each image once
            data.valid = data.valid and run.encoded(data.valid)
        folds = data.folds.by_class() if by_class else data.folds
        train, valid = run.split(bool(config.calibration) or by_class, folds)
        gated = isinstance(run.backbone, PackedMLP) and run.backbone.gates is not None
        has_use = gated or "trees" in config.members or "boosting" in config.members
        relevance = column_relevance(train) if config.screened and has_use else None
        if relevance is not None and isinstance(run.backbone, PackedMLP) and gated:
            run.backbone.set_gates(torch.from_numpy(relevance).sqrt())
        return cls(run, network, train, valid, relevance)

    @property
    def all_rows(self) -> Rows:
        """Every row, for every network."""
        rows = self.run.data.rows
        return replace(rows, members=np.ones((len(rows), self.network.n_members), dtype=bool))

    @cached_property
    def scored(self) -> Rows | None:
        """The held-out rows that weigh the members, if any are to."""
        data, valid = self.run.data, self.valid
        if valid is None or not self.run.config.calibration:
            return None
        is_sampled = any(isinstance(text.rule, Embedding) for text in data.texts)
        if data.is_new is not None:
            valid = valid[np.flatnonzero(data.is_new)]
        elif is_sampled and data.teacher is not None:
            valid = valid[data.teacher.sample[valid.index]]
        return self._at_most(valid, _SCORED) or None

    def places_among(self, held_out: Rows) -> NDArray:
        """Return where each row that was given to ``fit`` is among some held-out ones, or -1."""
        data = self.run.data
        by_source_row = np.full(len(data.rows.source), -1)
        if data.valid is None:
            by_source_row[held_out.index] = np.arange(len(held_out))
        return np.where(data.places < 0, -1, by_source_row[data.rows.index[data.places]])

    def periods_of(self, held_out: Rows) -> NDArray:
        """Return the period of time of each of some held-out rows; ``X_val`` is a single one."""
        data = self.run.data
        if data.valid is not None:
            return np.zeros(len(held_out), dtype=int)
        by_source_row = np.zeros(len(data.rows.source), dtype=int)
        by_source_row[data.rows.index] = data.folds.periods
        return by_source_row[held_out.index]

    def _at_most(self, valid: Rows, limits: tuple[int, int]) -> Rows:
        sizes, (most, n_logits) = self.run.data.labels.sizes, limits
        least, cost = (1, sizes[0] ** 2) if len(sizes) == 1 else (100, sum(sizes))
        n_each = int(np.clip(n_logits // cost, least, most))
        return valid.subsample_per_class(n_each)

    def train_networks(self, objective: ClassifierObjective, valid: Rows | None = None) -> Net:
        """Train, and judge each epoch by ``valid`` or some of the held-out rows."""
        user_looks = self.run.request.callbacks or self.run.data.valid is not None
        if valid is None and self.valid is not None:
            valid = self.valid if user_looks else self._at_most(self.valid, _MONITORED)
        net = self.run.net(self.network, objective)
        return net.fit_loop(self.train, valid=valid, checkpoint=self.run.checkpoint)

    def fit_members(self, net: Net) -> list[list[Candidate]]:
        """Return each band's members with their held-out logits: the networks, and then others."""
        network, valid = self.network, self.scored
        priors = dict(self.run.config.members)
        weight = priors.pop("networks")
        members = [[Candidate(None, None, weight)] for _ in network.bands]
        if valid is not None:
            parts = network.parts(net.logits(valid, network.with_views))
            members = [[Candidate(None, z + head.prior_offset(), weight)] for _, head, z in parts]
        if not priors:
            return members
        whole = self._task(valid)
        for band, candidates in zip(network.bands, members, strict=True):
            task = _for_band(whole, band)
            for name, prior in priors.items():
                candidates += [c._replace(weight=c.weight * prior) for c in FAMILIES[name](task)]
        return members

    def fit_stack(self, members: list[list[Candidate]]) -> tuple[Stack, Tensor | None]:
        """Weigh the members; return the stack, and its logits of the ``scored`` rows."""
        data = self.run.data
        counts = torch.from_numpy(data.class_counts(data.rows))
        average = np.average(self._text_scores(data.rows), axis=0, weights=data.rows.weights)
        stack, logits = Stack.fit(self.network, members, self.scored, counts, average)
        in_use = {m.columns.start for m in stack.each_member() if isinstance(m, Linear)}
        feeds_networks = data.text_as_features and self.run.config.members["networks"] > 0
        for text, start in zip(data.texts, self._text_starts(), strict=False):
            if start not in in_use and not feeds_networks:
                text.rule.forget()
        return stack, logits

    def _task(self, valid: Rows | None) -> Task:
        run, data, n_classes = self.run, self.run.data, max(self.run.data.labels.sizes)
        is_table = isinstance(data.reader, TableReader)
        blocks = [data.reader.shape[0]] if is_table else self.network.backbone.blocks
        most = _MOST_ROWS
        if len(self.train) * sum(blocks) > _MOST_VALUES:
            most = min(most, _MOST_VALUES // sum(blocks) // max(4, n_classes))
        train = self.train.subsample_per_class(max(most, 1))
        texts, scores = [], None if valid is None else torch.from_numpy(self._text_scores(valid))
        for text, start in zip(data.texts, self._text_starts(), strict=False):
            assert data.teacher is not None
            own = (
                None if scores is None else scores.narrow(1, start - sum(blocks), len(text.places))
            )
            texts.append(TextScores(text.column, start, data.teacher.decoder, own))
        return Task(
            train=train,
            X=run.encoded(train).features(),
            valid=valid,
            X_valid=None if valid is None else run.encoded(valid).features(),
            sizes=data.labels.sizes,
            n_serving=run.config.n_members,
            blocks=blocks,
            relevance=self.relevance,
            texts=texts,
            seed=run.config.seed,
        )

    def _text_starts(self) -> list[int]:
        """Return where each text member's scores start in a batch, after the features."""
        texts = self.run.data.texts if "text" in self.run.config.members else []
        widths = [self.run.data.reader.shape[0], *(len(text.places) for text in texts)]
        return np.cumsum(widths)[:-1].tolist()

    def _text_scores(self, rows: Rows) -> NDArray:
        if "text" not in self.run.config.members:
            return np.zeros((len(rows), 0))
        places = [place for text in self.run.data.texts for place in text.places]
        return torch.cat([raw[:, places] for raw in rows.source.chunks(rows.index)]).numpy(
            force=True
        )


def _for_band(task: Task, band: Band) -> Task:
    train, valid = task.train, task.valid
    width = max(band.sizes)
    return replace(
        task,
        train=replace(train, codes=train.codes[:, band.attributes]),
        valid=valid and replace(valid, codes=valid.codes[:, band.attributes]),
        sizes=band.sizes,
        texts=[t._replace(decoder=t.decoder[:, band.attributes, :width]) for t in task.texts],
    )
