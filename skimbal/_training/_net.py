"""The skorch net that every neural estimator owns."""

import copy
import json
import math
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from skorch import NeuralNet
from skorch.callbacks import Checkpoint, EarlyStopping, EpochTimer, TrainEndCheckpoint
from skorch.history import History
from torch import Tensor, nn

from skimbal._device import CPU, autocast, seeded, thread_limit
from skimbal._files import replacing
from skimbal._inputs import Reader, epoch_length, open_data
from skimbal._progress import progress_bar
from skimbal._training import _callbacks
from skimbal._training._augment import get_augmentation
from skimbal._training._batches import Rows, batch_sizes, iterate
from skimbal._training._checkpoints import read_checkpoint, write_checkpoint
from skimbal._training._config import TrainConfig
from skimbal._training._distributed import ProcessGroup
from skimbal._training._graphs import ReplayedStep, should_replay
from skimbal._training._inference import collect
from skimbal._training._learning_rate import TorchSchedule, build_schedule, rehearse_schedule
from skimbal._training._objective import Objective
from skimbal._training._optimizers import build_optimizer
from skimbal._training._weights import TrainingState

# A step on a table with fewer multiplications than this is faster on one thread than on several.
_WORTH_THREADS = 4e6


class Net(NeuralNet):
    """A ``NeuralNet`` whose batches are slices of data that stays on the device.

    It reads the estimator's kinds of input. Its own ``fit``, ``predict`` and ``predict_proba`` deal
    in class numbers and the uncalibrated softmax, which is what scoring callbacks see.
    """

    history: History
    reader: Any

    def __init__(
        self,
        module: nn.Module,
        criterion: Objective | type[Objective] = Objective,
        *,
        config: TrainConfig,
        reader: Reader | None = None,
        group: ProcessGroup | None = None,
        **kwargs: Any,
    ) -> None:
        shared = ("optimizer", "lr", "max_epochs", "batch_size", "device")
        super().__init__(module, criterion, **{n: getattr(config, n) for n in shared} | kwargs)
        self.config, self.reader, self.group = config, reader, group or ProcessGroup()

    def get_default_callbacks(self) -> list[tuple[str, Any]]:
        return [("epoch_timer", EpochTimer())]

    def initialize_callbacks(self) -> Self:
        super().initialize_callbacks()
        writers = (Checkpoint, TrainEndCheckpoint) if self.group.rank else ()
        self.callbacks_: list[Any] = [p for p in self.callbacks_ if not isinstance(p[1], writers)]
        self.watched_ = any(_callbacks.watches_batches(callback) for _, callback in self.callbacks_)
        return self

    def initialize_optimizer(self, triggered_directly: None = None) -> Self:
        self.optimizer_ = build_optimizer(self.optimizer, self.module_, self.lr, self.config)
        return self

    def for_prediction(self, history: str | None = None) -> Self:
        """Take the module as it is, and skip the optimizer, which takes a second to import."""
        self.initialize_virtual_params()
        with self._current_init_context("module"):
            self.initialize_module()
        self.initialized_ = True
        if history is not None:
            self.history = History(json.loads(history))
        return self

    def get_dataset(self, X: Any, y: Any = None) -> Rows:
        if isinstance(X, Rows):
            return X
        assert self.reader is not None
        codes = None if y is None else np.asarray(y, dtype=np.int64).reshape(len(y), -1)
        return Rows.of(self.reader, open_data(self.reader, X), codes)

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None, **fit_params: Any) -> Self:
        return self.fit_loop(X, y, **fit_params)  # skorch's own would swallow Ctrl-C

    def fit_loop(
        self,
        X: Any,
        y: Any = None,
        epochs: int | None = None,
        *,
        valid: Rows | None = None,
        checkpoint: Path | None = None,
    ) -> Self:
        """Train, adding to the history; with ``epochs``, stop that far into the schedules."""
        train, config, history = self.get_dataset(X, y), self.config, self.history or History()
        self.initialized_ = False  # or skorch announces each part that it initialises again
        self.initialize().history = History(json.loads(_callbacks.history_as_json(history)))
        parameters = list(self.module_.parameters())
        state = TrainingState([p.detach().clone() for p in parameters if config.averaging])
        self.state_ = state
        n_batches = len(batch_sizes(self._n_draws(train), self.batch_size))
        self.schedule_ = build_schedule(
            config.lr_scheduler, self.optimizer_, self.max_epochs, n_batches
        )
        self.notify("on_train_begin", X=train, y=train.y)
        if valid is not None and self.criterion_.judges_start:
            state.keep(self.module_, self._valid_loss(self.logits(valid), valid))
        if checkpoint is not None:
            self.probe_ = self._probe(train)
            self._resume(checkpoint)
        with progress_bar(
            not self.group.rank and self.verbose,
            total=self.max_epochs,
            initial=state.epoch,
            bar_format="{l_bar}{bar}| epoch {n:.1f}/{total} [{elapsed}<{remaining}{postfix}]",
        ) as bar:
            while state.epoch < (epochs or self.max_epochs) and not state.stopped:
                if state.epoch:
                    state.swap_average(parameters)
                datasets = self.run_single_epoch(train, valid, bar)
                state.swap_average(parameters)
                self.criterion_.end_epoch(self.module_)
                state.epoch += 1
                if valid is not None:
                    self.validation_step(valid)
                self.notify("on_epoch_end", **datasets)
                self.schedule_.end_epoch(self.history[-1])
                if checkpoint is not None and not self.group.rank:
                    self._save(checkpoint)
                bar.set_postfix(loss=f"{self.history[-1, 'train_loss']:.3g}", refresh=False)
                bar.update(state.epoch - bar.n)
        if state.best_weights is not None:
            self.module_.load_state_dict(state.best_weights)
        self.notify("on_train_end", X=train, y=train.y)
        self.module_.eval()
        self.optimizer_.state.clear()
        state.average, state.best_weights = [], None
        return self

    def _n_draws(self, train: Rows) -> int:
        return self.config.epoch_size or epoch_length(train.weights)

    def run_single_epoch(self, train: Rows, valid: Rows | None, bar: Any) -> dict[str, Any]:
        """Draw an epoch's rows and train on them; return the datasets that callbacks get."""
        config, state, device = self.config, self.state_, torch.device(self.device)
        # Each epoch has its own seed, so a resumed fit needs no generator's state.
        rng = np.random.default_rng([config.seed, len(self.history)])
        progress = state.epoch / (self.max_epochs - 1) if self.max_epochs > 1 else 1.0
        schedules = self.criterion_.begin_epoch(self.module_, train, progress, len(self.history))
        rows = train[self.criterion_.draw(train, self._n_draws(train), rng)]
        datasets = {"dataset_train": rows, "dataset_valid": valid}
        self.notify("on_epoch_begin", **datasets)
        record = self.history[-1]
        record.update(schedules)

        sizes, losses = batch_sizes(len(rows), self.batch_size), []
        augment = get_augmentation(config.augment, rows.shape[1:])
        parameters = list(self.module_.parameters())
        work = self.batch_size * sum(p.numel() for p in parameters if p.requires_grad)
        tiny = len(rows.shape) == 2 and rows.reader is not None and work < _WORTH_THREADS
        step: Callable[..., Tensor] = partial(self.train_step, encoded=rows.encoded)
        if device.type == "cuda" and self._replays(len(sizes)):
            step = ReplayedStep(step, self.optimizer_)
        batches = iterate(rows, self.batch_size, device, rows.targets(), rows.y)
        with (
            seeded(int(rng.integers(2**62)), device),
            self._training(),
            thread_limit(1 if tiny else None),
        ):
            for i, (x, target, y) in enumerate(batches):
                done = state.epoch + (i + 0.5) / len(sizes)
                self.schedule_.begin_step(done / self.max_epochs)
                x = augment(x, done / self.max_epochs) if augment else x
                losses.append(step(x, target, y))
                record["lr"] = self.optimizer_.param_groups[0]["lr"]
                self.schedule_.end_step()
                state.update_average(parameters, config.averaging)
                bar.update(done - bar.n)
        self.group.average([b for b in self.module_.buffers() if b.is_floating_point()])
        self._record_training(torch.stack(losses).double().numpy(force=True), sizes)
        return datasets

    def _replays(self, n_steps: int) -> bool:
        """Say whether an epoch's steps run as a CUDA graph, in which no Python runs."""
        # Torch's schedulers may change any of the optimizer's numbers, not only its rates.
        if self.watched_ or self.group.size > 1 or isinstance(self.schedule_, TorchSchedule):
            return False
        parts = [*self.module_.modules(), getattr(self.criterion_, "loss", self.criterion_)]
        return self.criterion_.has_static_shapes and should_replay(parts, self.optimizer_, n_steps)

    def train_step(self, x: Tensor, target: Tensor, y: Tensor, encoded: bool = False) -> Tensor:
        """Take one optimizer step, and return the losses, still on the device."""
        if self.watched_:
            self.notify("on_batch_begin", batch=(x, y), training=True)
        outputs = self.infer(x, encoded)
        losses = self.get_loss(outputs, target)
        losses[0].backward()
        values = torch.stack([loss.detach() for loss in losses])
        if self.group.size > 1:
            self.group.average([p.grad for p in self.module_.parameters() if p.grad is not None])
        if self.watched_:
            named = list(self.module_.named_parameters())
            self.notify("on_grad_computed", named_parameters=named, batch=(x, y), training=True)
        self.optimizer_.step()
        for group in self.optimizer_.param_groups:
            for parameter in group["params"]:
                parameter.grad = None
        if self.watched_:
            self._end_batch("train", (x, y), outputs[0].detach(), values[0])
        return values

    def infer(self, x: Tensor, encoded: bool = False) -> tuple[Tensor, ...]:
        if self.config.precision == "float32":
            return self.group.forward(self.module_, x, encoded)
        with autocast(x.device, self.config.precision):
            logits, embedding = self.group.forward(self.module_, x, encoded)
        return logits.float(), embedding

    def get_loss(self, y_pred: tuple[Tensor, ...], y_true: Tensor, **_: Any) -> tuple[Tensor, ...]:
        return self.criterion_.forward(self.module_, *y_pred, y_true)

    def validation_step(self, batch: Rows) -> None:
        """Score the held-out rows, which callbacks see as one batch."""
        logits = self.logits(batch)
        loss = self._valid_loss(logits, batch)
        if self.watched_:
            pair = (batch, torch.from_numpy(batch.y))
            self.notify("on_batch_begin", batch=pair, training=False)
            self._end_batch("valid", pair, logits[:, None], torch.tensor(loss))
        self._record_loss("valid_loss", loss)
        if self.config.patience is not None:
            self.state_.judge(self.module_, loss, self.config.patience)

    def _valid_loss(self, logits: Tensor, rows: Rows) -> float:
        return self.group.all_gather(self.criterion_.validate(self.module_, logits, rows))[0]

    def notify(self, method_name: str, **cb_kwargs: Any) -> None:
        getattr(self, method_name)(self, **cb_kwargs)
        for _, callback in self.callbacks_:
            try:
                getattr(callback, method_name)(self, **cb_kwargs)
            except KeyboardInterrupt:
                # EarlyStopping stops by raising this. From anywhere else it is the user's Ctrl-C.
                if not isinstance(callback, EarlyStopping) or callback.misses_ < callback.patience:
                    raise
                self.state_.stopped = True
        if unsaved := self.__dict__.pop("unsaved_", None):
            raise unsaved

    @contextmanager
    def _training(self) -> Iterator[None]:
        self.module_.train()
        frozen = []
        if len(self.history) <= self.config.freeze_epochs:
            frozen = [p for p in self.module_.backbone.eval().parameters() if p.requires_grad]
        for parameter in frozen:
            parameter.requires_grad_(False)
        yield
        for parameter in frozen:
            parameter.requires_grad_(True)

    def _end_batch(self, prefix: str, batch: tuple, logits: Tensor, loss: Tensor) -> None:
        self.history.record_batch(f"{prefix}_batch_size", len(logits))
        if loss.device.type == "cpu":  # a GPU's losses are filled in after the epoch
            self.history.record_batch(f"{prefix}_loss", loss.item())
        training = prefix == "train"
        self.notify("on_batch_end", batch=batch, training=training, loss=loss, y_pred=(logits,))

    def _record_training(self, losses: NDArray, sizes: list[int]) -> None:
        means, epoch = np.average(losses, axis=0, weights=sizes).tolist(), self.history[-1]
        if not math.isfinite(means[0]):
            raise ValueError(
                f"Training diverged in epoch {len(self.history)}: the loss is {means[0]}. Lower lr "
                f"(now {self.lr:g}), or check the backbone, the loss, the augmentation, and any "
                "sequences for NaN."
            )
        if self.watched_:
            for batch, loss in zip(epoch["batches"], losses[:, 0].tolist(), strict=True):
                batch["train_loss"] = loss
        else:
            epoch["batches"] = [{"train_loss": means[0], "train_batch_size": sum(sizes)}]
        epoch.update(zip(self.criterion_.loss_names[1:], means[1:], strict=True))
        epoch.update(train_batch_count=len(sizes))
        self._record_loss("train_loss", means[0])

    def _record_loss(self, name: str, loss: float) -> None:
        earlier = min((row[name] for row in self.history if name in row), default=math.inf)
        self.history[-1].update({name: loss, f"{name}_best": loss < earlier})

    def _probe(self, train: Rows) -> Tensor:
        """Return what the untrained network, augmentation, loss and schedule do.

        A checkpoint's name covers data and settings. This covers code, by what it does.
        """
        network, objective = (
            copy.deepcopy(self.module_).cpu().train(),
            copy.deepcopy(self.criterion_).cpu(),
        )
        rows, augment = (
            train[np.arange(min(len(train), 16))],
            get_augmentation(self.config.augment, train.shape[1:]),
        )
        x, target = next(iterate(rows, len(rows), CPU, rows.targets()))
        objective.begin_epoch(network, train, 0.0, self.max_epochs)
        with seeded(0), torch.no_grad():
            logits, embedding = network(augment(x, 0.0) if augment else x, rows.encoded)
            losses = objective(network, logits, embedding, target)
        optimizer = build_optimizer(self.optimizer, network, self.lr, self.config)
        rates = rehearse_schedule(self.config.lr_scheduler, optimizer, self.max_epochs)
        return torch.cat([logits.flatten()[:4096], torch.stack(losses), rates]).float()

    def _save(self, path: Path) -> None:
        state = {
            "probe": self.probe_,
            "module": self.module_.state_dict(),
            "optimizer": self.optimizer_.state_dict(),
            "schedule": self.schedule_.get_state(),
            "state": vars(self.state_),
            "callbacks": {name: _callbacks.callback_state(cb) for name, cb in self.callbacks_},
            "history": _callbacks.history_as_json(self.history),
        }
        write_checkpoint(path, state)

    def _resume(self, path: Path) -> None:
        saved = self.group.all_gather(None if self.group.rank else read_checkpoint(path))[0]
        if saved is None or not _alike(saved["probe"], self.probe_):
            return
        self.module_.load_state_dict(saved["module"])
        self.optimizer_.load_state_dict(saved["optimizer"])
        self.schedule_.set_state(saved["schedule"])
        vars(self.state_).update(saved["state"])
        self.state_.average = [tensor.to(self.device) for tensor in self.state_.average]
        for name, callback in self.callbacks_:
            _callbacks.restore_callback(callback, saved["callbacks"][name])
        self.history = History(json.loads(saved["history"]))

    def logits(
        self, rows: Rows, forward: Callable[..., tuple[Tensor, ...]] | None = None
    ) -> Tensor:
        """Return the mean logits of each row's members, which never saw a held-out row.

        ``forward`` is a method of the network to call in place of its own.
        """
        training = [part for part in self.module_.modules() if part.training]
        network, device = self.module_.eval(), torch.device(self.device)
        logits = collect(
            lambda x: (forward or network)(x, rows.encoded)[0],
            rows,
            network.backbone,
            device,
            self.config.precision,
        )
        for part in training:
            part.training = True
        members = torch.tensor(rows.members).expand(logits.shape[:2])[..., None, None]
        return (logits * members).sum(1) / members.sum(1)

    def forward_iter(
        self, X: Any, training: bool = False, device: str = "cpu"
    ) -> Iterator[tuple[Tensor, ...]]:
        yield (self.logits(self.get_dataset(X))[:, None].to(device),)

    def predict_proba(self, X: Any) -> NDArray:
        logits = torch.cat([outputs[0].mean(1) for outputs in self.forward_iter(X)])
        return self.module_.padded(logits).float().softmax(-1).squeeze(1).numpy(force=True)

    def predict(self, X: Any) -> NDArray:
        return self.predict_proba(X).argmax(-1)

    @property
    def classes_(self) -> NDArray:
        return np.arange(self.module_.n_classes)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "classifier"
        return tags

    def save_params(self, **kwargs: Any) -> None:
        """Save as skorch does, but atomically.

        skorch's ``Checkpoint`` swallows errors, so ``notify`` finds them in ``unsaved_``.
        """
        try:
            with ExitStack() as stack:
                for name, target in kwargs.items():
                    if isinstance(target, (str, os.PathLike)):
                        kwargs[name] = str(stack.enter_context(replacing(target)))
                super().save_params(**kwargs)
        except (OSError, RuntimeError) as error:
            self.unsaved_ = OSError(f"Cannot write the checkpoint: {error}")
            raise


def _alike(first: Tensor, second: Tensor) -> bool:
    """Say whether two probes differ only as rounding on another machine would make them."""
    return first.shape == second.shape and torch.allclose(first, second, rtol=1e-3, atol=1e-4)
