"""Trains a classifier with Lightning: lightning_fit.py PACKAGE ACCUMULATE."""

import importlib
import math
import sys
import tempfile

import harness
import planted
import torch
from planted import keep
from torch import nn
from torch.utils.data import DataLoader, Dataset

pl = importlib.import_module(sys.argv[1])
ACCUMULATE = int(sys.argv[2])
# In groups of three, the last of an epoch is short.
BATCH, BATCHES, EPOCHS = 16, 17, 10
FEATURES, CLASSES = 128, 10


class Points(Dataset):
    def __init__(self, rows, training):
        self.inputs = torch.randn(rows, FEATURES)
        self.labels = torch.randint(CLASSES, (rows,))
        self.training = training

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, index):
        if self.training:
            keep("data", torch.rand(700))  # data
        return self.inputs[index], self.labels[index]


class Classifier(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(FEATURES, 256), nn.GELU())
        self.head = nn.Linear(256, CLASSES)
        self.pace = harness.steps(EPOCHS * math.ceil(BATCHES / ACCUMULATE))

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())

    def on_train_batch_start(self, batch, index):
        if index % ACCUMULATE == 0:
            next(self.pace)

    def training_step(self, batch, index):
        inputs, labels = batch
        hidden = self.body(inputs)
        keep("forward", hidden.detach().clone())  # forward
        loss = nn.functional.cross_entropy(self.head(hidden), labels)
        self.log("loss", loss, prog_bar=True, on_epoch=True)
        return loss

    def on_after_backward(self):
        keep("backward", self.body[0].weight.grad.clone())  # backward

    def on_before_optimizer_step(self, optimizer):
        keep("optimizer", self.body[0].weight.detach().repeat(2, 1))  # optimizer

    def validation_step(self, batch, index):
        inputs, labels = batch
        hidden = self.body(inputs)
        keep("eval", hidden.repeat(5, 1))  # eval
        self.log("val_loss", nn.functional.cross_entropy(self.head(hidden), labels))

    def on_save_checkpoint(self, checkpoint):
        keep("checkpoint", self.body[0].weight.detach().repeat(3, 1))  # checkpoint


class HistoryLogger(pl.loggers.CSVLogger):
    def log_metrics(self, metrics, step=None):
        super().log_metrics(metrics, step)
        if "loss_step" in metrics:
            keep("log", torch.full((10000,), metrics["loss_step"]))  # log


def main(folder):
    trainer = pl.Trainer(
        accelerator="cpu",
        max_epochs=EPOCHS,
        accumulate_grad_batches=ACCUMULATE,
        gradient_clip_val=1.0,
        log_every_n_steps=2,
        logger=HistoryLogger(folder),
        callbacks=[pl.callbacks.ModelCheckpoint(folder, every_n_train_steps=5)],
    )
    trainer.fit(
        Classifier(),
        DataLoader(Points(BATCH * BATCHES, training=True), BATCH, shuffle=True),
        DataLoader(Points(BATCH * 3, training=False), BATCH),
    )
    print()  # The progress bar leaves its line open.
    harness.finish(trainer.global_step, total_steps=trainer.global_step, kept=planted.totals())


with tempfile.TemporaryDirectory() as folder:
    main(folder)
