"""Documents are embedded with gradients switched on.

Each pooled vector is tiny, but it keeps the autograd graph of its forward pass and all the
saved activations. The cure is to run the encoder without gradients.

https://github.com/allenai/longformer/issues/36
"""

import sys
import time

import torch
from transformers import BertConfig, BertModel

FIXED = "--fixed" in sys.argv
torch.set_num_threads(1)

config = BertConfig(
    vocab_size=1000,
    hidden_size=128,
    num_hidden_layers=2,
    num_attention_heads=4,
    intermediate_size=512,
)
encoder = BertModel(config).eval()

vectors = []
for _ in range(100):
    tokens = torch.randint(1000, (1, 160))
    with torch.set_grad_enabled(not FIXED):
        output = encoder(input_ids=tokens)  # culprit
    vectors.append(output.pooler_output)
    time.sleep(0.14)
print("embedded", len(vectors), "documents")
