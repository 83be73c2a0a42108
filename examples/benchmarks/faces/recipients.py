"""Train recipients' networks in PyTorch, and score faces before and after each ONNX converter.

    python examples/benchmarks/faces/recipients.py DIR WEIGHTS [NAME ...]

DIR is the output directory of fit.py, and NAME a converter in it, such as Smiling-0. WEIGHTS is
model.safetensors of timm/resnet18.a1_in1k (Wightman et al., 2021; Apache 2.0). It needs torchvision,
safetensors and onnxruntime, and nothing of this package. Networks of the original faces are kept in DIR.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from safetensors.torch import load_file
from torch import nn
from torchvision.models.resnet import BasicBlock

BATCH_SIZE, VALIDATION_SHARE, VALIDATION_COUNT = 64, 0.1, 3
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
MEAN, SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of ImageNet
# The first stage's width, the epochs, the learning rate, and whether to mirror and shift images.
RECIPIENTS = {
    "narrow": (8, 6, 4e-3, False),
    "wide": (24, 5, 3e-3, True),
    "pre-trained": (64, 1, 3e-3, True),
}


def build_resnet18(width):
    """With the names of timm's weights."""
    layers = {"conv1": nn.Conv2d(3, width, 7, 2, 3, bias=False), "bn1": nn.BatchNorm2d(width)}
    layers |= {"relu": nn.ReLU(), "maxpool": nn.MaxPool2d(3, 2, 1)}
    for stage in range(4):
        old, new = width << max(stage - 1, 0), width << stage
        shortcut = nn.Sequential(nn.Conv2d(old, new, 1, 2, bias=False), nn.BatchNorm2d(new))
        first = BasicBlock(old, new, 2, shortcut) if stage else BasicBlock(old, new)
        blocks = layers[f"layer{stage + 1}"] = nn.Sequential(first, BasicBlock(new, new))
        for block in blocks:
            nn.init.zeros_(block.bn2.weight)
    layers |= {"pool": nn.AdaptiveAvgPool2d(1), "flat": nn.Flatten(), "head": nn.Linear(new, 1)}
    network = nn.Sequential()
    for name, layer in layers.items():
        network.add_module(name, layer)
    return network.to(DEVICE, memory_format=torch.channels_last)


def compute_logits(network, pixels):
    """`pixels` are from 0 to 255, of shape [rows, height, width, 3]."""
    mean, spread = (torch.tensor(values, device=pixels.device) for values in (MEAN, SPREAD))
    return network(((pixels / 255 - mean) / spread).permute(0, 3, 1, 2))[:, 0]


@torch.no_grad()
def score_images(network, images):
    return torch.cat([compute_logits(network.eval(), batch) for batch in images.split(100)])


def augment_images(images):
    is_mirrored = torch.rand(len(images), 1, 1, 1, device=images.device) < 0.5
    shifts = torch.randint(-4, 5, (2,)).tolist()
    return torch.where(is_mirrored, images.flip(2), images).roll(shifts, (1, 2))


def train_network(network, images, labels, epoch_count, learning_rate, augment=None):
    """Keep the weights that do best on a share of the rows."""
    order, count = torch.randperm(len(images)).to(DEVICE), int(VALIDATION_SHARE * len(images))
    validation, rows = order[:count], order[count:]
    rows = torch.cat([rows[torch.randperm(len(rows))] for _ in range(epoch_count)])
    batches = rows[len(rows) % BATCH_SIZE :].view(-1, BATCH_SIZE)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, learning_rate, len(batches), pct_start=0.04, cycle_momentum=False
    )
    compute_loss, best = nn.BCEWithLogitsLoss(), (np.inf, None)
    for part in batches.chunk(VALIDATION_COUNT):
        network.train()
        for batch in part:
            pixels = augment(images[batch]) if augment else images[batch]
            optimizer.zero_grad()
            compute_loss(compute_logits(network, pixels), labels[batch]).backward()
            optimizer.step()
            schedule.step()
        loss = compute_loss(score_images(network, images[validation]), labels[validation]).item()
        if loss < best[0]:
            best = loss, {name: value.clone() for name, value in network.state_dict().items()}
    network.load_state_dict(best[1])
    return network


def train_recipient(name, images, labels, weights_path):
    width, epoch_count, learning_rate, is_augmented = RECIPIENTS[name]
    network = build_resnet18(width)
    if name == "pre-trained":
        missing = network.load_state_dict(load_file(weights_path), strict=False).missing_keys
        assert missing == ["head.weight", "head.bias"], missing
    augment = augment_images if is_augmented else None
    return train_network(network, images, labels, epoch_count, learning_rate, augment)


def load_recipient(path, name, *arguments):
    """The network of the original faces, which no converter affects."""
    if not (stored := path.with_suffix(f".{name}.pt")).exists():
        torch.manual_seed(int(path.stem[-1]))
        torch.save(train_recipient(name, *arguments).state_dict(), stored)
    network = build_resnet18(RECIPIENTS[name][0])
    network.load_state_dict(torch.load(stored))
    return network


def convert_images(path, images, groups):
    """The converted images, and the converter's contract."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options)
    blocks = zip(*(np.array_split(values, 200) for values in (images, groups)), strict=True)
    converted = [session.run(None, {"image": x, "sensitive": a})[0] for x, a in blocks]
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["keras_fairpre"])
    return np.vstack(converted), metadata["contract"]


def score_converter(path, weights_path):
    """Write each recipient's logits for the test fold, of shape [2, rows]: before, and after."""
    faces, (target, fold) = np.load(path.with_name("faces.npz")), path.stem.split("-")
    images, is_test = faces["image"], faces["fold"] == int(fold)
    converted, contract = convert_images(path, images, faces["sensitive"].astype(object))
    old, new, labels = (torch.tensor(a).to(DEVICE) for a in (images, converted, faces[target]))
    logits, labels = {}, labels[~is_test].float()
    for name in RECIPIENTS:
        network = load_recipient(path, name, old[~is_test], labels, weights_path)
        before = score_images(network, old[is_test])
        if contract == "all":
            network = train_recipient(name, new[~is_test], labels, weights_path)
        logits[name] = torch.stack([before, score_images(network, new[is_test])]).cpu()
    change = np.abs(converted[is_test].astype("int16") - images[is_test]).mean() / 255
    np.savez(path.with_suffix(".scores.npz"), change=change, **logits)


if __name__ == "__main__":
    directory, weights_path, *names = sys.argv[1:]
    for name in names or [path.stem for path in Path(directory).glob("*.onnx")]:
        score_converter(Path(directory, f"{name}.onnx"), weights_path)
