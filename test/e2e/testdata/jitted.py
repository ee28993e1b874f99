"""A JAX training loop, on the CPU. The first argument is healthy, keep or recompile.

Two jitted functions run in each step, on XLA's threads, and a third line waits for them.
"""

import sys

import harness
import jax
import jax.numpy as jnp
import numpy as np
import optax

MODE = sys.argv[1]
ROWS, WIDTH = 2048, 256
LAYERS = 24
OPTIMIZER = optax.adam(1e-3)


def loss_of(weights, batch):
    hidden = batch[:, : len(weights[0])]
    for layer in weights:
        hidden = jnp.tanh(hidden @ layer)
    return (hidden**2).mean(), batch * hidden.mean()


@jax.jit
def train_step(weights, state, batch):
    (loss, features), gradients = jax.value_and_grad(loss_of, has_aux=True)(weights, batch)
    updates, state = OPTIMIZER.update(gradients, state)
    return optax.apply_updates(weights, updates), state, {"loss": loss, "features": features}


@jax.jit
def evaluate(weights, batch):
    return loss_of(weights, batch)[1]


def get_batch(step):
    return np.random.rand(ROWS + step * (MODE == "recompile"), WIDTH).astype("float32")


def resident():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith("RssAnon"))


def main():
    weights = [jnp.eye(16) for _ in range(LAYERS)]
    state = OPTIMIZER.init(weights)
    held_out, history = jnp.asarray(get_batch(0)), []
    count = int(sys.argv[2])
    for step in harness.steps(count):
        batch = get_batch(step)
        weights, state, metrics = train_step(weights, state, batch)  # trains
        if MODE == "keep":
            history.append(metrics)
        float(metrics["loss"])
        evaluate(weights, held_out).block_until_ready()
        if step == count // 4:
            settled = resident()
    if MODE == "recompile":
        harness.finish(count, bytes_per_step=(resident() - settled) // (count - 1 - count // 4))
    else:
        harness.finish(count, bytes_per_step=metrics["features"].nbytes)


main()
