"""Remove a planted bias from images, offline, in about two minutes on a CPU.

The images are scikit-learn's digits (Alpaydin and Kaynak, 1998; CC BY 4.0), blurred by noise. Two
offices scanned them. The north's scanner is a little brighter, and the north had more high digits,
so a network learns to read brightness as "high", and errs differently in the two offices.

    python examples/planted_bias.py [STEPS]
"""

import sys

import numpy as np
from sklearn.datasets import load_digits

import keras_fairpre as kf

rng = np.random.default_rng(0)
digits = load_digits()


def generate_scans(digit_indices, image_count):
    indices = rng.choice(digit_indices, image_count)
    is_high = digits.target[indices] >= 5
    is_north = rng.random(image_count) < np.where(is_high, 0.8, 0.2)
    foreground = np.kron(digits.images[indices] / 16, np.ones((2, 2)))
    background = 90 + 16 * is_north + rng.normal(0, 8, image_count)
    pixels = background[:, None, None] + 60 * foreground + rng.normal(0, 40, foreground.shape)
    office = np.where(is_north, "north", "south")
    return {"image": pixels.round().clip(0, 255).astype("uint8"), "office": office}, is_high


order = rng.permutation(len(digits.images))  # no digit is in both splits
train, test = generate_scans(order[:1300], 10_000), generate_scans(order[1300:], 8000)

steps = int(sys.argv[1]) if len(sys.argv) > 1 else None
model = kf.ImageConverter(
    sensitive="office",
    criterion="separation",
    max_feature_change=0.04,
    width=8,
    converter_width=8,
    steps=steps,
)
model.fit(*train, verbose=2)

report = kf.audit(model, train, test, seeds=2, sample_rows=8)
report.save("planted_bias.html", overwrite=True)
print(f"{report}\nThe images are in planted_bias.html.")
