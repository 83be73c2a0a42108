import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import keras_fairpre as kf

SCRIPT = Path(__file__).parents[2] / "examples/distributed_training.py"
COMMAND = [sys.executable, str(SCRIPT), "people.csv", "hired", "sex", "model", "150"]
# Workers listen on every interface, so they get a network that has only loopback.
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-ec"]


def can_isolate_network():
    has_programs = shutil.which("unshare") and shutil.which("ip")
    return (
        has_programs
        and subprocess.run([*ISOLATED, "ip link set lo up"], check=False).returncode == 0
    )


def build_two_worker_command():
    lines = ["ip link set lo up"]
    for index in (1, 0):
        config = {
            "cluster": {"worker": ["127.0.0.1:20001", "127.0.0.1:20002"]},
            "task": {"type": "worker", "index": index},
        }
        lines.append(
            f"TF_CONFIG={shlex.quote(json.dumps(config))} timeout 280 {shlex.join(COMMAND)} {'&' * index}"
        )
    return [*ISOLATED, "\n".join([*lines, "wait $!"])]


@pytest.mark.parametrize("strategy", ["mirrored", "two workers"])
def test_it_reaches_the_quality_of_one_device(model, make_people, tmp_path, strategy):
    if strategy == "two workers" and not can_isolate_network():
        pytest.skip("needs a private network namespace: unshare and ip, on Linux")
    table = make_people()
    table["code"] = "job " + table["métier"]  # a linked column needs the networks; it can't shift
    table.to_csv(tmp_path / "people.csv", index=False)
    subprocess.run(
        COMMAND if strategy == "mirrored" else build_two_worker_command(), cwd=tmp_path, check=True
    )
    check = kf.load(tmp_path / "model").check
    assert check.after.gap < 0.1 < 0.3 < check.before.gap
    assert check.after.accuracy > model.check.after.accuracy - 0.02
