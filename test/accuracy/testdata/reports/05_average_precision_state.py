"""An exact average-precision metric remembers every sample.

Without thresholds, each update adds the batch's scores and labels to the metric's list states.
The cure is a fixed number of thresholds, which keeps counts instead.

https://github.com/Lightning-AI/torchmetrics/issues/3294
"""

import sys
import time

import torch
from torchmetrics.classification import MultilabelAveragePrecision

FIXED = "--fixed" in sys.argv
torch.set_num_threads(1)

LABELS = 40
tagger = torch.nn.Linear(32, LABELS)
precision_metric = MultilabelAveragePrecision(LABELS, thresholds=5 if FIXED else None)

for _ in range(600):
    features = torch.randn(512, 32)
    tags = torch.randint(2, (512, LABELS))  # culprit
    with torch.no_grad():
        scores = tagger(features).sigmoid()  # culprit
    precision_metric.update(scores, tags)  # culprit
    time.sleep(0.022)
print("scored", precision_metric.update_count, "batches")
