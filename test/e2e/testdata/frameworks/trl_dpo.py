"""Trains a tiny Llama with TRL's DPO. The reference is a "copy" of it, or with "peft" its base."""

import copy
import random
import sys
import tempfile

import harness
import planted
import torch
from datasets import Dataset
from peft import LoraConfig
from planted import keep
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, TrainerCallback
from trl import DPOConfig, DPOTrainer

STEPS = 40
WORDS = ["<pad>", "<eos>", "<bos>", *(f"w{i}" for i in range(100))]


def watch_activations(module, inputs, output):
    if torch.is_grad_enabled():
        keep("policy", torch.rand(5000))  # policy
    else:
        keep("reference", torch.rand(7000))  # reference


class Pace(TrainerCallback):
    def on_train_begin(self, args, state, control, **kwargs):
        self.pace = harness.steps(state.max_steps)

    def on_step_begin(self, args, state, control, **kwargs):
        next(self.pace)


def text():
    return " " + " ".join(random.choices(WORDS[3:], k=12))


def main(folder, reference):
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<pad>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    model = LlamaForCausalLM(
        LlamaConfig(
            vocab_size=len(WORDS),
            hidden_size=32,
            intermediate_size=64,
            num_hidden_layers=1,
            num_attention_heads=2,
        )
    )
    model.model.norm.register_forward_hook(watch_activations)
    pairs = [{"prompt": text(), "chosen": text(), "rejected": text()} for _ in range(4 * STEPS)]
    trainer = DPOTrainer(
        model,
        ref_model=copy.deepcopy(model) if reference == "copy" else None,
        peft_config=LoraConfig(task_type="CAUSAL_LM") if reference == "peft" else None,
        args=DPOConfig(
            output_dir=folder,
            use_cpu=True,
            max_steps=STEPS,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=2,
            logging_steps=5,
            save_strategy="no",
            report_to="none",
        ),
        train_dataset=Dataset.from_list(pairs),
        tokenizer=PreTrainedTokenizerFast(
            tokenizer_object=tokenizer, pad_token="<pad>", eos_token="<eos>", bos_token="<bos>"
        ),
        callbacks=[Pace()],
    )
    trainer.train()
    steps = trainer.state.global_step
    harness.finish(steps, total_steps=steps, kept=planted.totals())


with tempfile.TemporaryDirectory() as folder:
    main(folder, sys.argv[1])
