"""Keeps a jax.Array of each making, says so, and waits."""

import sys

import jax
import jax.numpy as jnp
import numpy as np

# A row of float32 is a mebibyte.
ROW = 2**18

jax.config.update("jax_num_cpu_devices", 2)
rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "rows"), jax.P("rows"))

computed = jax.jit(jnp.sin)(jnp.ones((3, ROW)))
copied = jnp.array(np.ones((5, ROW), "float32"))
sharded = jax.jit(lambda: jnp.ones((8, ROW)), out_shardings=rows)()
donor = jnp.ones((7, ROW))
heir = jax.jit(lambda array: array + 1, donate_argnums=0)(donor)
deleted = jnp.ones((9, ROW))
deleted.delete()
jax.block_until_ready([computed, copied, sharded, heir])
print("paused", flush=True)
sys.stdin.readline()
