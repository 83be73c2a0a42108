"""Time the training step of a table's and of an image converter, on whatever device there is.

    python examples/benchmarks/training_step.py [--stablehlo DIR]

With --stablehlo, it writes each compiled block of steps with its arguments and TensorFlow's results,
for run_stablehlo.py on a machine that has JAX and no TensorFlow.
"""

import argparse
import re
import time
import warnings
from pathlib import Path

import numpy as np
import tensorflow as tf

import keras_fairpre as kf

BLOCK_STEPS, REPEAT_COUNT = 10, 3


def fit_briefly(model, *data):
    """The fitted model, and a block of its training batches."""
    blocks, run_training = [], model.run_training

    def record_block(build_dataset, *arguments, **options):
        blocks.append(next(iter(build_dataset(BLOCK_STEPS))))
        return run_training(build_dataset, *arguments, **options)

    model.run_training = record_block
    model.fit(*data, epochs=0, verbose=0)
    model.set_step(model.components.warmup_steps)
    return model, blocks[0]


def build_table_step():
    table = kf.datasets.load_adult().drop(columns=["fnlwgt", "education"])
    return fit_briefly(kf.TabularConverter(target="income", sensitive="sex"), table)


def build_image_step():
    rng = np.random.default_rng(0)
    images = rng.integers(0, 4, (200, 64, 64, 3), "uint8") * 80
    x = {"image": images, "sensitive": rng.integers(2, size=200)}
    return fit_briefly(kf.ImageConverter(fairness_weight=1), x, rng.integers(2, size=200))


def compile_block(model, use_xla):
    @tf.function(jit_compile=use_xla, autograph=False)
    def run_block(block):
        def run_step(index, _):
            return index + 1, model.train_step({k: v[index] for k, v in block.items()})["task_loss"]

        return tf.while_loop(lambda index, _: index < BLOCK_STEPS, run_step, (0, 0.0))[1]

    return run_block


def write_stablehlo(model, block, path):
    function = compile_block(model, True)
    get_text = function.experimental_get_compiler_ir(block)
    variables = {id(v.handle): v for v in function.get_concrete_function(block).variables}
    captured = function.get_concrete_function(block).captured_inputs
    arguments = [
        np.asarray(a)
        for a in (*tf.nest.flatten(block), *(variables.get(id(c), c) for c in captured))
    ]
    # The header of the HLO says which outputs are updated arguments.
    aliases = re.findall(r"\{(\d+)\}: \((\d+),", get_text(stage="hlo").partition("\n")[0])
    program = get_text(stage="stablehlo")
    loss = compile_block(model, False)(block)
    np.savez_compressed(
        path,
        *arguments,
        program=program,
        aliases=np.array(aliases, int),
        loss=loss,
        steps=BLOCK_STEPS,
    )


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--stablehlo", type=Path, metavar="DIR")
output_directory = parser.parse_args().stablehlo
warnings.simplefilter("ignore", kf.GoalMissedWarning)
device = "GPU" if tf.config.list_logical_devices("GPU") else "CPU"
for name, build_step in {"table": build_table_step, "image": build_image_step}.items():
    model, block = build_step()
    if output_directory:
        write_stablehlo(model, block, output_directory / f"{name}.npz")
        continue
    run_block = compile_block(model, model.jit_compile)
    run_block(block)
    start = time.perf_counter()
    for _ in range(REPEAT_COUNT):
        float(run_block(block))
    seconds = (time.perf_counter() - start) / (REPEAT_COUNT * BLOCK_STEPS)
    print(f"{name}: {1000 * seconds:.2f} ms a step on the {device}")
