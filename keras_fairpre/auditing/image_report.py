"""The audit of an image converter, from scores that downstream networks gave."""

import base64
import io

import numpy as np
from PIL import Image

from keras_fairpre.auditing.audit_data import AuditData
from keras_fairpre.auditing.model_metrics import compute_overview
from keras_fairpre.auditing.report import Report
from keras_fairpre.auditing.verdicts import build_verdict, describe_other_gap
from keras_fairpre.images.pixels import compute_pixel_change

_DIFFERENCE_GAIN = 4  # differences are too faint to see as they are
_MIN_SIDE = 96


def build_image_report(
    data: AuditData, original: np.ndarray, converted: np.ndarray, sample_count: int
) -> Report:
    """The report. Its grid shows `samples` test images, and the last is the most changed of all."""
    change, old, new = compute_pixel_change(original, converted), data.original, data.converted
    labels = float((old.train.target != new.train.target).mean())
    sample_indices = (
        _select_balanced_rows(data, max(sample_count - 1, 0))
        + [int(change.argmax())][:sample_count]
    )
    results = compute_overview(data) | {
        "kind": "image",
        "changes": {"pixels": float(change.mean()), "most": float(change.max()), "labels": labels},
        "grid": _encode_data_uri(
            build_image_grid(original[sample_indices], converted[sample_indices])
        )
        if sample_indices
        else None,
    }
    costs = [
        describe_other_gap(results),
        f"A pixel changed by {255 * change.mean():.1f} of 255 grey levels on average.",
        *([f"{labels:.1%} of training labels changed."] if labels else []),
    ]
    return Report(results | {"verdict": build_verdict(results, costs)})


def build_image_grid(original: np.ndarray, converted: np.ndarray) -> Image.Image:
    """Three rows: the originals, their conversions, and the magnified differences about grey."""
    difference = (
        (128 + _DIFFERENCE_GAIN * (converted.astype(int) - original)).clip(0, 255).astype("uint8")
    )
    pixels = np.vstack([np.hstack(list(row)) for row in (original, converted, difference)])
    zoom = -(-_MIN_SIDE // original.shape[1])
    pixels = pixels.repeat(zoom, 0).repeat(zoom, 1)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _select_balanced_rows(data: AuditData, count: int) -> list[int]:
    """Row indices that cycle through the groups and labels."""
    subgroups, ranks = 2 * data.groups + data.is_truly_positive, np.zeros(len(data.groups), int)
    for code in np.unique(subgroups):
        ranks[subgroups == code] = np.arange((subgroups == code).sum())
    return list(np.lexsort((subgroups, ranks))[:count].tolist())


def _encode_data_uri(image: Image.Image) -> str:
    image.save(png := io.BytesIO(), "png")
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
