"""Trains a small model in one arrangement of devices, and saves its weights.

Usage: distributed_worker.py single|devices|hosts OUTPUT [RANK PORT PORT]
"""

import json
import os
import sys
from contextlib import nullcontext

import keras
import numpy as np
import tensorflow as tf

arrangement, output, *cluster = sys.argv[1:]
addresses = [f"127.0.0.1:{port}" for port in cluster[1:]]
scope = nullcontext()

if keras.backend.backend() == "jax" and arrangement != "single":
    import jax

    if arrangement == "hosts":
        jax.distributed.initialize(
            addresses[0], 2, int(cluster[0]), coordinator_bind_address=addresses[0]
        )
    else:
        jax.config.update("jax_num_cpu_devices", 2)
    keras.utils.set_random_seed(0)
    keras.distribution.set_distribution(keras.distribution.DataParallel())
elif arrangement == "hosts":
    task = {"type": "worker", "index": int(cluster[0])}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": addresses}, "task": task})
    scope = tf.distribute.MultiWorkerMirroredStrategy().scope()
elif arrangement == "devices":
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    scope = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope()

from dataclasses import replace  # noqa: E402

import cskeras  # noqa: E402

trained = []
with scope:
    for make in (
        lambda: cskeras.SDA(patch_size=4, sensing="learned"),
        lambda: cskeras.Unrolled(width=2, depth=1, train_all_ratios=False),
    ):
        keras.utils.set_random_seed(0)
        model = make()
        model.compile(keras.optimizers.SGD(0.5, momentum=0.9), "mse")
        dataset = cskeras.data.folder("photos", 4, "train", size=16)
        model.fit(dataset, epochs=3, verbose=0)
        trained += model.get_weights()
    if arrangement != "hosts":
        model.evaluate(cskeras.data.folder("photos", 4, "validation", size=16), verbose=0)
        small = {"patch_size": 4}
        recipe = replace(cskeras.training.RECIPES["sda-fast"], model=small, steps=4, batch_size=4)
        preset = cskeras.training.train(recipe, "photos", f"{output}-preset", verbose=False)
np.save(output, np.concatenate([weight.ravel() for weight in trained]))
