"""Lightning keeps the output of every prediction step.

A callback already consumes each mask, but Trainer.predict also collects them all for its return
value. The cure is return_predictions=False.

https://github.com/NKI-AI/ahcore/pull/37
"""

import sys
import time

import lightning
import torch
from torch.utils.data import DataLoader, Dataset

FIXED = "--fixed" in sys.argv
torch.set_num_threads(1)


class Tiles(Dataset):
    def __len__(self):
        return 200

    def __getitem__(self, index):
        return torch.rand(3, 192, 192)


class Segmenter(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.head = torch.nn.Conv2d(3, 8, kernel_size=1)

    def predict_step(self, batch):
        return self.head(batch).softmax(1)  # culprit


class Upload(lightning.Callback):
    def on_predict_batch_end(self, trainer, module, outputs, *args):
        self.coverage = outputs[:, 0].mean().item()
        time.sleep(0.14)


trainer = lightning.Trainer(
    accelerator="cpu",
    callbacks=[Upload()],
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
)
loader = DataLoader(Tiles(), batch_size=2)
trainer.predict(Segmenter(), loader, return_predictions=not FIXED)  # culprit
