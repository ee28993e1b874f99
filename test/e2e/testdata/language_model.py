"""Trains a language model, as it is or with one change that saves memory.

Its last line has what PyTorch itself says of the peak, and of the tensors of each role.
"""

import argparse
import random
import re
import select
import sys

import harness
import torch
from torch import nn

VOCABULARY, WIDTH, LAYERS, HEADS = 8000, 512, 8, 8
SHARDS = 8

parser = argparse.ArgumentParser()
parser.add_argument("--model", choices=["plain", "llama", "gpt2"], default="plain")
parser.add_argument("--optimizer", choices=["adamw", "fused", "8-bit", "sharded"], default="adamw")
parser.add_argument("--device", default="cuda")
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--length", type=int, default=256)
parser.add_argument("--micro-batches", type=int, default=1)
parser.add_argument("--steps", type=int, default=12)
parser.add_argument("--checkpointing", action="store_true")
parser.add_argument("--autocast", action="store_true")
parser.add_argument("--keep-gradients", action=argparse.BooleanOptionalAction, help="zero them")
parser.add_argument("--keep-output", action="store_true", help="until the next one replaces it")
parser.add_argument("--longer-at-input", action="store_true", help="then take a last, long batch")
parser.add_argument("--longer-at-step", type=int, help="take batches four times as long from then")
parser.add_argument("--vary", action="store_true", help="the lengths, up to --length")
parser.add_argument("--wrap", choices=["fsdp", "compile"])
parser.add_argument("--libraries", help="a site-packages folder that has Transformers")
args = parser.parse_args()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.widen = nn.Linear(WIDTH, 4 * WIDTH)
        self.shrink = nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, hidden):
        normed = self.norm(hidden)
        wide = self.widen(normed)  # widen
        wide = nn.functional.gelu(wide)
        return hidden + self.shrink(wide)


class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, input_ids, labels):
        hidden = self.embed(input_ids)
        for block in self.blocks:
            if args.checkpointing:
                hidden = torch.utils.checkpoint.checkpoint(block, hidden, use_reentrant=False)
            else:
                hidden = block(hidden)
        logits = self.head(hidden)
        return {"loss": nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())}


class EightBitAdam(torch.optim.Optimizer):
    """Has the memory of bitsandbytes' Adam8bit, whose kernels the stand-in cannot load.

    That is two moments of a byte a value, a scale for each block of them, and no copy of a tensor.
    """

    BLOCK, CHUNK = 256, 1 << 18

    def __init__(self, parameters):
        super().__init__(parameters, {})

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            state = self.state[parameter]
            if not state:
                state["moments"] = parameter.new_zeros(2, parameter.numel(), dtype=torch.int8)
                state["scales"] = parameter.new_ones(2, parameter.numel() // self.BLOCK + 1)
            for chunk in state["moments"].split(self.CHUNK, dim=1):
                chunk.copy_(chunk.float().mul_(0.9))


def make_model():
    if args.model == "plain":
        return Plain()
    sys.path.append(args.libraries)
    # That folder's regex is built for another Python, and only tokenizers use it.
    sys.modules["regex"] = re
    import transformers

    if args.model == "llama":
        config = transformers.LlamaConfig(
            vocab_size=VOCABULARY,
            hidden_size=WIDTH,
            intermediate_size=11 * WIDTH // 4,
            num_hidden_layers=LAYERS,
            num_attention_heads=HEADS,
            use_cache=False,
        )
    else:
        config = transformers.GPT2Config(
            vocab_size=VOCABULARY, n_embd=WIDTH, n_layer=LAYERS, n_head=HEADS, use_cache=False
        )
    attention = "sdpa" if args.model == "llama" else "eager"
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    if args.checkpointing:
        model.gradient_checkpointing_enable()
    return model.train()


def pretend_ranks():
    from torch.testing._internal.distributed.fake_pg import FakeStore

    torch.distributed.init_process_group("fake", rank=0, world_size=SHARDS, store=FakeStore())


def wrap(model):
    if args.wrap == "compile":
        return torch.compile(model, backend="aot_eager")
    if args.wrap == "fsdp":
        from torch.distributed.fsdp import fully_shard

        pretend_ranks()
        for module in [*model.blocks, model]:
            fully_shard(module)
    return model


def make_optimizer(parameters):
    if args.optimizer == "8-bit":
        return EightBitAdam(parameters)
    if args.optimizer == "sharded":
        from torch.distributed.optim import ZeroRedundancyOptimizer

        pretend_ranks()
        return ZeroRedundancyOptimizer(parameters, torch.optim.AdamW)
    return torch.optim.AdamW(parameters, fused=args.optimizer == "fused" or None)


def loss_of_batch():
    length = args.length * lengths.randint(2, 8) // 8 if args.vary else args.length
    tokens = torch.zeros(args.batch, length, dtype=torch.long, device=args.device)
    with torch.autocast(args.device, torch.bfloat16, enabled=args.autocast):
        output = model(input_ids=tokens, labels=tokens)
    if args.keep_output:
        latest["output"] = output
    return output["loss"]


def bytes_of(tensors):
    shards = [getattr(t, "_local_tensor", t) for t in tensors]
    storages = [t.untyped_storage() for t in shards if t.device.type == args.device]
    return sum({s.data_ptr(): s.nbytes() for s in storages}.values())


def saved_for_backward():
    weights = {p.untyped_storage().data_ptr() for p in model.parameters()}
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: saved.append(t.detach()), lambda _: None
    ):
        loss_of_batch()
    return bytes_of(t for t in saved if t.untyped_storage().data_ptr() not in weights)


torch.set_num_threads(1)
latest, lengths = {}, random.Random(0)
model = wrap(make_model().to(args.device))
optimizer = make_optimizer(list(model.parameters()))
for step in harness.steps(args.steps):
    is_last = args.longer_at_input and select.select([sys.stdin], [], [], 0)[0]
    if is_last or step == args.longer_at_step:
        args.length *= 4
    for _ in range(args.micro_batches):
        loss_of_batch().backward()
    optimizer.step()
    optimizer.zero_grad(set_to_none=not args.keep_gradients)
    if is_last:
        break

harness.finish(
    args.steps,
    peak=torch.cuda.max_memory_allocated() if args.device == "cuda" else 0,
    parameters=bytes_of(model.parameters()),
    state=bytes_of(t for state in optimizer.state.values() for t in state.values()),
    saved=0 if args.wrap or args.model != "plain" else saved_for_backward(),
)
