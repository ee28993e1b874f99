"""A JAX loop that waits for a result only in every 50th step.

usage: dispatches.py STEPS WIDTH
"""

import sys

import harness
import jax
import jax.numpy as jnp

COUNT, WIDTH = int(sys.argv[1]), int(sys.argv[2])


@jax.jit
def train_step(weights, batch):
    loss, gradient = jax.value_and_grad(lambda w: (jnp.tanh(batch @ w) ** 2).mean())(weights)
    return weights - 0.01 * gradient, loss


def main():
    weights, batch = jnp.eye(WIDTH), jnp.ones((WIDTH, WIDTH))
    for step in harness.steps(COUNT):
        weights, loss = train_step(weights, batch)
        if step % 50 == 0:
            float(loss)
    harness.finish(COUNT)


main()
