"""The training loop: epochs of steps that read nothing back, with skorch's callbacks between."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from skorch.callbacks import Checkpoint, EarlyStopping, TrainEndCheckpoint
from skorch.history import History
from torch import Tensor

from skimbal._device import seed_torch, thread_limit
from skimbal._inputs import TableReader
from skimbal._progress import progress_bar
from skimbal._training._batches import Rows, batch_sizes, iterate
from skimbal._training._callbacks import (
    callback_state,
    history_as_json,
    restore_callback,
    watches_batches,
)
from skimbal._training._capture import Capture, Differentiate, is_steady, suits_capture
from skimbal._training._course import Course
from skimbal._training._optimizers import Stepper
from skimbal._training._weights import BestEpoch, MovingAverage

# A step on a table with fewer multiplications than this is faster on one thread than on several.
_WORTH_THREADS = 4e6
# A capture pays for itself after this many steps.
_WORTH_CAPTURING = 20


class TrainingLoop:
    """One run of a :class:`Course` on an initialised net."""

    def __init__(self, net: Any, course: Course) -> None:
        self.net, self.course = net, course
        self.network, self.objective, self.optimizer = net.module_, net.criterion_, net.optimizer_
        self.device = torch.device(net.device)
        self.stepper = Stepper(self.optimizer)
        if course.team.rank:  # only the first process writes
            writers = (Checkpoint, TrainEndCheckpoint)
            net.callbacks_ = [pair for pair in net.callbacks_ if not isinstance(pair[1], writers)]
        self.callbacks = [callback for _, callback in net.callbacks_]
        self.watched = any(map(watches_batches, self.callbacks))
        work = net.batch_size * sum(p.numel() for p in self.stepper.parameters)
        self.tiny = isinstance(course.train.reader, TableReader) and work < _WORTH_THREADS
        self.differentiate: Differentiate = self._differentiate
        self.phase: Any = None
        self.average = MovingAverage(self.network, course.averaging)
        self.best = BestEpoch()
        self.epoch = 0
        self.stopped = False

    def run(self) -> None:
        course = self.course
        self._notify("on_train_begin", X=course.train, y=course.train.y)
        self._resume()
        with self._progress_bar() as self.bar:
            while self.epoch < course.n_epochs and not self.stopped:
                self._run_epoch()
                self.epoch += 1
                self._save()
                self.bar.update(self.epoch - self.bar.n)
        if self.best.weights is not None:
            self.network.load_state_dict(self.best.weights)
        self._notify("on_train_end", X=course.train, y=course.train.y)
        self.network.eval()
        del self.differentiate  # it refers back to this loop, and may hold a GPU's memory

    def _run_epoch(self) -> None:
        course, history = self.course, self.net.history
        # Each epoch has its own seed, so a resumed fit needs no generator's state.
        rng = np.random.default_rng([course.seed, len(history)])
        seed_torch(int(rng.integers(2**62)), self.device)
        progress = self.epoch / (course.n_epochs - 1) if course.n_epochs > 1 else 1.0
        schedules = self.objective.begin_epoch(self.network, course.train, progress, len(history))
        rows = course.train[self.objective.draw(course.train, course.n_draws, rng)]
        datasets = {"dataset_train": rows, "dataset_valid": course.valid}

        if self.epoch:
            self.average.swap()
        self._notify("on_epoch_begin", **datasets)
        history[-1].update(schedules)
        with self._training_mode(), thread_limit(1 if self.tiny else None):
            self._train(rows)
        self.average.swap()
        course.team.average([b for b in self.network.buffers() if b.is_floating_point()])
        if course.valid is not None:
            self._validate(course.valid)
        self._notify("on_epoch_end", **datasets)

    @property
    def _frozen(self) -> bool:
        return len(self.net.history) <= self.course.freeze_epochs

    @contextmanager
    def _training_mode(self) -> Iterator[None]:
        self.network.train()
        frozen = []
        if self._frozen:
            frozen = [p for p in self.network.backbone.eval().parameters() if p.requires_grad]
        for parameter in frozen:
            parameter.requires_grad_(False)
        yield
        for parameter in frozen:
            parameter.requires_grad_(True)

    def _train(self, rows: Rows) -> None:
        course, history = self.course, self.net.history
        sizes = batch_sizes(len(rows), self.net.batch_size)
        extras = [self.objective.targets(rows), *[rows.y] * self.watched]
        self._choose_pass(len(sizes))
        losses: list[Tensor] = []
        for i, (x, target, *y) in enumerate(
            iterate(rows, self.net.batch_size, self.device, *extras)
        ):
            done = self.epoch + (i + 0.5) / len(sizes)
            if course.lr_schedule is not None:
                factor = course.lr_schedule(done / course.n_epochs)
                for group in self.optimizer.param_groups:
                    group["lr"] = group["initial_lr"] * factor
            if course.augment is not None:
                x = course.augment(x, done / course.n_epochs)
            losses.append(self.step(x, target, *y))
            if not self.bar.disable:
                self.bar.update(done - self.bar.n)

        values = torch.stack(losses).double().numpy(force=True)
        means = np.average(values, axis=0, weights=sizes).tolist()
        if not math.isfinite(means[0]):
            raise ValueError(
                f"Training diverged in epoch {len(history)}: the loss is {means[0]}. Lower lr "
                f"(now {self.net.lr:g}), or check the backbone and the augmentation."
            )
        if self.watched:
            for row, loss in zip(history[-1]["batches"], values[:, 0].tolist(), strict=True):
                row["train_loss"] = loss
        else:
            history[-1]["batches"] = [{"train_loss": means[0], "train_batch_size": len(rows)}]
        history[-1].update(zip(self.objective.loss_names[1:], means[1:], strict=True))
        history[-1].update(train_batch_count=len(sizes), lr=self.optimizer.param_groups[0]["lr"])
        self._record_loss("train_loss", means[0])

    def _choose_pass(self, n_steps: int) -> None:
        """Keep the last epoch's capture if it still holds, or else plan a new one if it pays."""
        phase = self.objective.phase, self._frozen
        lasting = not self.net.callbacks  # a user's callback might change the network
        if lasting and phase == self.phase:
            return
        self.phase, self.differentiate = phase, self._differentiate
        n_steps *= self.course.n_epochs - self.epoch if lasting else 1
        alone = self.course.team.size == 1 and not self.watched
        pays = n_steps >= _WORTH_CAPTURING and suits_capture(self.course.train.shape, self.device)
        if alone and pays and is_steady(self.network, self.objective.loss, self.optimizer):
            self.differentiate = Capture(self._differentiate, self.stepper.parameters)

    def step(self, x: Tensor, target: Tensor, y: Tensor | None = None) -> Tensor:
        """Take one optimizer step, and return the losses, still on the device."""
        team = self.course.team
        if self.watched:
            self._notify("on_batch_begin", batch=(x, y), training=True)
        losses = self.differentiate(x, target).clone()
        if team.size > 1:
            team.average([p.grad for p in self.stepper.parameters if p.grad is not None])
        if self.watched:
            named = list(self.network.named_parameters())
            self._notify("on_grad_computed", named_parameters=named, batch=(x, y), training=True)
        self.stepper()
        self.average.update()
        if self.watched:
            self._end_batch("train", (x, y), self.logits, losses[0])
        return losses

    def _differentiate(self, x: Tensor, target: Tensor) -> Tensor:
        if self.net.bfloat16:
            with self.net.autocast():
                logits, embedding = self.course.team.forward(self.network, x)
            logits = logits.float()
        else:
            logits, embedding = self.course.team.forward(self.network, x)
        losses = self.objective.forward(self.network, logits, embedding, target)
        losses[0].backward()
        self.logits = logits.detach()
        return torch.stack([loss.detach() for loss in losses])

    def _end_batch(self, prefix: str, batch: tuple, logits: Tensor, loss: Tensor) -> None:
        self.net.history.record_batch(f"{prefix}_batch_size", len(logits))
        if loss.device.type == "cpu":  # a GPU's losses are filled in after the epoch
            self.net.history.record_batch(f"{prefix}_loss", loss.item())
        training = prefix == "train"
        self._notify("on_batch_end", batch=batch, training=training, loss=loss, y_pred=(logits,))

    def _validate(self, rows: Rows) -> None:
        """Score the held-out rows, which callbacks see as one batch."""
        logits = self.net.held_out_logits(rows)
        loss = self.course.team.everyones(self.objective.validate(self.network, logits, rows))[0]
        if self.watched:
            batch = (rows, torch.from_numpy(rows.y))
            self._notify("on_batch_begin", batch=batch, training=False)
            self._end_batch("valid", batch, logits[:, None], torch.tensor(loss))
        self._record_loss("valid_loss", loss)
        if self.course.patience is not None:
            self.best.update(self.network, loss)
            self.stopped = self.best.waited >= self.course.patience

    def _record_loss(self, name: str, loss: float) -> None:
        history = self.net.history
        earlier = min((row[name] for row in history if name in row), default=math.inf)
        history[-1].update({name: loss, f"{name}_best": loss < earlier})
        self.bar.set_postfix({name: f"{loss:.3g}"}, refresh=False)

    def _notify(self, event: str, **details: Any) -> None:
        getattr(self.net, event)(self.net, **details)
        for callback in self.callbacks:
            try:
                getattr(callback, event)(self.net, **details)
            except KeyboardInterrupt:
                # EarlyStopping stops by raising this. From anywhere else it is the user's Ctrl-C.
                if not isinstance(callback, EarlyStopping) or callback.misses_ < callback.patience:
                    raise
                self.stopped = True
        if unsaved := vars(self.net).pop("unsaved", None):
            raise unsaved

    def _progress_bar(self) -> Any:
        return progress_bar(
            not self.course.team.rank and self.course.verbose,
            total=self.course.n_epochs,
            initial=self.epoch,
            bar_format="{l_bar}{bar}| epoch {n:.1f}/{total} [{elapsed}<{remaining}{postfix}]",
        )

    def _stateful(self) -> dict[str, Any]:
        names = ("network", "optimizer", "average", "best")
        return {name: getattr(self, name) for name in names}

    def _save(self) -> None:
        if self.course.checkpoints is None or self.course.team.rank:
            return
        state = {name: part.state_dict() for name, part in self._stateful().items()}
        state.update(epoch=self.epoch, stopped=self.stopped)
        state["callbacks"] = {name: callback_state(cb) for name, cb in self.net.callbacks_}
        state["history"] = history_as_json(self.net.history)
        self.course.checkpoints.write(state)

    def _resume(self) -> None:
        if self.course.checkpoints is None:
            return
        team = self.course.team
        state = team.everyones(None if team.rank else self.course.checkpoints.read())[0]
        if state is None:
            return
        for name, part in self._stateful().items():
            part.load_state_dict(state[name])
        for name, callback in self.net.callbacks_:
            restore_callback(callback, state["callbacks"][name])
        self.net.history = History(json.loads(state["history"]))
        self.epoch, self.stopped = state["epoch"], state["stopped"]
