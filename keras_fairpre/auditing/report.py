"""The audit's result: one object with text, JSON and HTML views."""

import html
import json
import math
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd

from keras_fairpre.io.output import StrPath, stage_output


class Report:
    """What an audit found. `report["converted"]["mean"]["gap"]` reads it as a dict."""

    def __init__(self, results: dict[str, Any]) -> None:
        self._results = to_json_values(results)

    def __getitem__(self, key: str) -> Any:
        return self._results[key]

    @property
    def verdict(self) -> str:
        """The lead model's result: "met", "missed" or "too few rows"."""
        return str(self["verdict"]["result"])

    def to_dict(self) -> dict[str, Any]:
        """Plain values. None marks what can't be estimated."""
        return deepcopy(self._results)

    def to_json(self) -> str:
        """`to_dict`, as text."""
        return json.dumps(self._results, indent=1, allow_nan=False)

    def to_html(self) -> str:
        """One page that needs no other file, no network and no script."""
        from keras_fairpre.auditing.page import render_audit_page  # noqa: PLC0415  (slow to import)

        return render_audit_page(self._results)

    def save(self, path: StrPath, overwrite: bool = False, format: str = "") -> None:
        """Write "html" or "json". With no format, a name that ends in .json gets JSON."""
        with stage_output(path, overwrite) as draft:
            as_json = (format or draft.suffix[1:]) == "json"
            draft.write_text(self.to_json() if as_json else self.to_html(), "utf-8")

    def __str__(self) -> str:
        verdict = self["verdict"]
        keys = {self["measure"]: self["accuracy_key"], "gap": self["gap_key"]}
        keys |= {"ratio": "impact_ratio"} if "impact_ratio" in self["converted"]["mean"] else {}
        columns = {
            f"{title} {when}": {
                name: f[key]
                for name, f in (self[variant]["models"] | {"mean": self[variant]["mean"]}).items()
            }
            for title, key in keys.items()
            for when, variant in (("before", "original"), ("after", "converted"))
        }
        table = pd.DataFrame(columns, dtype=float).to_string(
            float_format="{:.3f}".format, na_rep="unknown"
        )
        notes = [f"Note: {note}" for note in self["notes"]]
        return "\n".join(
            [
                verdict["headline"],
                *verdict["flags"].values(),
                *verdict["worst_cases"],
                verdict["summary"],
                table,
                verdict["impact"],
                *verdict["costs"],
                *notes,
            ]
        )

    def _repr_html_(self) -> str:
        """In a frame, so that the page's styles and the notebook's don't mix."""
        page = html.escape(self.to_html())
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:48em;border:0"></iframe>'


def to_json_values(value: object) -> Any:
    """JSON values, with None for NaN."""
    if isinstance(value, dict):
        return {str(key): to_json_values(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_values(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
