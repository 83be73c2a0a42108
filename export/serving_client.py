"""Send a request to a converter on TF Serving, and print the converted columns.

python serving_client.py http://127.0.0.1:8501/v1/models/converter:predict request.json
"""

import json
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

TIMEOUT_SECONDS = 60


def convert_columns(url: str, columns: dict[str, list]) -> dict[str, list]:
    """Post `columns` to `url`, and return the converted columns by name."""
    request = Request(
        url, json.dumps({"inputs": columns}).encode(), {"Content-Type": "application/json"}
    )
    with urlopen(request, timeout=TIMEOUT_SECONDS) as response:
        outputs = json.load(response)["outputs"]
    if isinstance(outputs, dict):
        return outputs
    # The server omits the name of a single output, such as an adjuster's.
    with urlopen(url.removesuffix(":predict") + "/metadata", timeout=TIMEOUT_SECONDS) as response:
        signatures = json.load(response)["metadata"]["signature_def"]["signature_def"]
    return dict.fromkeys(signatures["serving_default"]["outputs"], outputs)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    inputs = json.loads(Path(sys.argv[2]).read_bytes())["inputs"]
    try:
        print(json.dumps(convert_columns(sys.argv[1], inputs)))
    except HTTPError as error:
        sys.exit(error.read().decode())
