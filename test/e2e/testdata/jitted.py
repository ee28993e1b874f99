"""A JAX training loop, on the CPU. The argument is healthy, keep or recompile.

Two jitted functions run in each step, on XLA's threads, and a third line waits for them.
"""

import sys

import harness
import jax
import jax.numpy as jnp
import numpy as np

MODE = sys.argv[1]
ROWS, WIDTH = 2048, 256


def loss_of(weights, batch):
    for layer in weights:
        batch = jnp.tanh(batch @ layer)
    return (batch**2).mean(), batch


@jax.jit
def train_step(weights, batch):
    (loss, features), gradients = jax.value_and_grad(loss_of, has_aux=True)(weights, batch)
    weights = jax.tree.map(lambda layer, gradient: layer - 0.01 * gradient, weights, gradients)
    return weights, {"loss": loss, "features": features}


@jax.jit
def evaluate(weights, batch):
    return jax.grad(lambda batch: loss_of(weights, batch)[0])(batch)


def get_batch(step):
    return np.random.rand(ROWS + step * (MODE == "recompile"), WIDTH).astype("float32")


def main():
    weights = [jnp.eye(WIDTH) for _ in range(2)]
    held_out, history = jnp.asarray(get_batch(0)), []
    count = int(sys.argv[2])
    for step in harness.steps(count):
        batch = get_batch(step)
        weights, metrics = train_step(weights, batch)  # trains
        if MODE == "keep":
            history.append(metrics)
        float(metrics["loss"])
        evaluate(weights, held_out).block_until_ready()
    harness.finish(count, bytes_per_step=metrics["features"].nbytes)


main()
