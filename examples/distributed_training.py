"""Train under tf.distribute. Every worker runs this same script on the same table.

python distributed_training.py TABLE.csv TARGET SENSITIVE OUTPUT_DIRECTORY [STEPS]

With TF_CONFIG set it is one worker of a cluster; else it uses two logical devices. TensorFlow's
workers listen on every interface, without authentication: keep them on a private network.
"""

import os
import sys

import pandas as pd
import tensorflow as tf

import keras_fairpre as kf

path, target, sensitive, output_directory, *steps = sys.argv[1:]
if "TF_CONFIG" in os.environ:
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
else:
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])

with strategy.scope():
    model = kf.TabularConverter(
        target=target, sensitive=sensitive, steps=int(steps[0]) if steps else None
    )
model.fit(pd.read_csv(path, keep_default_na=False), verbose=0)
if strategy.extended.should_checkpoint:  # only the first worker writes
    model.save_folder(output_directory)
    print(model.check)
