"""Run the blocks of training steps that training_step.py wrote, on JAX's first device.

python examples/benchmarks/run_stablehlo.py DIR/table.npz DIR/image.npz
"""

import sys
import time

import jax
import numpy as np
from jaxlib.xla_client import CompileOptions, DeviceList

REPEAT_COUNT = 50

jax.config.update("jax_enable_x64", True)
device = jax.devices()[0]
for path in sys.argv[1:]:
    stored = np.load(path)
    count = sum(name.startswith("arr_") for name in stored)
    arguments = [jax.device_put(stored[f"arr_{index}"], device) for index in range(count)]
    aliases, start = stored["aliases"].tolist(), time.perf_counter()
    devices = DeviceList((device,))
    program = device.client.compile_and_load(str(stored["program"]), devices, CompileOptions())
    compile_seconds, times, losses = time.perf_counter() - start, [], []
    for _ in range(REPEAT_COUNT):
        start = time.perf_counter()
        outputs = program.execute(arguments)
        losses.append(float(outputs[0]))
        times.append(time.perf_counter() - start)
        for output, argument in aliases:
            arguments[argument] = outputs[output]
    print(
        f"{path}: {1000 * np.median(times) / stored['steps']:.3f} ms a step on {device.device_kind}, "
        f"after {compile_seconds:.1f} s of compiling. The first block's loss is {losses[0]:.5f}, and "
        f"TensorFlow's {stored['loss']:.5f}; the last block's is {losses[-1]:.5f}."
    )
