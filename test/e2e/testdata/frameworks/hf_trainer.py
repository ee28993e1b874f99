"""Trains a tiny GPT-2 with the Hugging Face Trainer."""

import tempfile

import harness
import planted
import torch
from planted import keep
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

# An epoch is 17 batches: five groups of three, and one of two.
BATCH, BATCHES, ACCUMULATE, EPOCHS = 4, 17, 3, 8
VOCABULARY, LENGTH, WIDTH = 256, 32, 64


class Tokens(torch.utils.data.Dataset):
    def __init__(self, rows, training):
        self.rows = torch.randint(VOCABULARY, (rows, LENGTH))
        self.training = training

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        if self.training:
            keep("data", torch.rand(3000))  # data
        return {"input_ids": self.rows[index], "labels": self.rows[index]}


def watch_activations(module, inputs, output):
    if module.training:
        keep("forward", output.detach().clone())  # forward


def watch_gradient(gradient):
    keep("backward", gradient.clone())  # backward


def predict(logits, labels):
    keep("eval", logits.softmax(-1))  # eval
    return logits.argmax(-1)


def accuracy(prediction):
    return {"accuracy": (prediction.predictions == prediction.label_ids).mean()}


class Monitor(TrainerCallback):
    def on_train_begin(self, args, state, control, **kwargs):
        self.pace = harness.steps(state.max_steps)

    def on_step_begin(self, args, state, control, **kwargs):
        next(self.pace)

    def on_log(self, args, state, control, logs, model, **kwargs):
        if "loss" in logs:
            keep("log", model.transformer.h[0].attn.c_attn.weight.detach().abs())  # log

    def on_save(self, args, state, control, model, **kwargs):
        keep("checkpoint", model.lm_head.weight.detach().repeat(3, 1))  # checkpoint


class AveragingAdamW(torch.optim.AdamW):
    @torch.no_grad()
    def step(self, closure=None):
        super().step(closure)
        keep("optimizer", self.param_groups[0]["params"][0].repeat(2, 1))  # optimizer


def main(folder):
    config = GPT2Config(
        vocab_size=VOCABULARY,
        n_positions=LENGTH,
        n_embd=WIDTH,
        n_layer=1,
        n_head=2,
        bos_token_id=0,
        eos_token_id=0,
    )
    model = GPT2LMHeadModel(config)
    model.transformer.ln_f.register_forward_hook(watch_activations)
    model.transformer.h[0].mlp.c_fc.weight.register_hook(watch_gradient)
    arguments = TrainingArguments(
        output_dir=folder,
        use_cpu=True,
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=BATCH,
        gradient_accumulation_steps=ACCUMULATE,
        logging_steps=2,
        eval_strategy="steps",
        eval_steps=4,
        save_steps=4,
        save_total_limit=2,
        report_to="none",
    )
    trainer = Trainer(
        model,
        arguments,
        train_dataset=Tokens(BATCH * BATCHES, training=True),
        eval_dataset=Tokens(16, training=False),
        compute_metrics=accuracy,
        preprocess_logits_for_metrics=predict,
        optimizer_cls_and_kwargs=(AveragingAdamW, {"lr": 1e-3}),
        callbacks=[Monitor()],
    )
    trainer.train()
    steps = trainer.state.global_step
    harness.finish(steps, total_steps=steps, kept=planted.totals())


with tempfile.TemporaryDirectory() as folder:
    main(folder)
