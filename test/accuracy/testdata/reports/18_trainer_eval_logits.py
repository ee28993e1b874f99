"""The Transformers Trainer gathers whole logits during evaluation.

With compute_metrics set, it joins the vocabulary-wide scores of every batch into one ever
larger tensor. The cure is to reduce them to token ids in preprocess_logits_for_metrics.

https://github.com/huggingface/transformers/issues/15466
"""

import sys
import tempfile
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

FIXED = "--fixed" in sys.argv
torch.set_num_threads(1)


class Pace(TrainerCallback):
    def on_prediction_step(self, *args, **kwargs):
        time.sleep(0.19)


def accuracy(result):
    guesses = result.predictions if FIXED else result.predictions.argmax(-1)
    return {"accuracy": (guesses[:, :-1] == result.label_ids[:, 1:]).mean()}


def to_ids(logits, labels):
    return logits.argmax(-1)


config = GPT2Config(vocab_size=4096, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
samples = [{"input_ids": row, "labels": row} for row in torch.randint(4096, (64, 128))]
with tempfile.TemporaryDirectory() as folder:
    trainer = Trainer(
        model=GPT2LMHeadModel(config),
        args=TrainingArguments(folder, per_device_eval_batch_size=1, disable_tqdm=True),
        compute_metrics=accuracy,
        preprocess_logits_for_metrics=to_ids if FIXED else None,
        callbacks=[Pace()],
    )
    trainer.evaluate(samples)  # culprit
