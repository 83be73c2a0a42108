"""A default report holds no individual's values."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import keras_fairpre as kf
from keras_fairpre.images import audit_models

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format_1"


def test_image_report_shows_images_only_on_request(monkeypatch):
    # Training the networks is slow, and the grid does not depend on their scores.
    monkeypatch.setattr(audit_models, "list_trainers", lambda *_: {"stub": lambda *_: None})
    monkeypatch.setattr(audit_models, "score_network", lambda *values: values[2][:, 0, 0] / 255)
    rng = np.random.default_rng(0)
    train, test = (
        (
            {
                "image": rng.integers(0, 256, (100, 8, 8, 1), "uint8"),
                "sensitive": np.resize(["north", "south"], 100),
            },
            rng.random(100) < 0.5,
        )
        for _ in range(2)
    )
    model = kf.load(FORMAT_1 / "image/converter.keras")
    default = kf.audit(model, train, test, seeds=1)
    assert default["grid"] is None
    assert "image/png" not in default.to_html() + default.to_json()
    assert "image/png" in kf.audit(model, train, test, seeds=1, sample_rows=2).to_html()


@pytest.fixture
def tables(make_people):
    """Row 0 of each table has a unique amount, category and intersection of groups."""
    tables = [make_people(1500, seed) for seed in (0, 1)]
    for table in tables:
        table["origin"] = np.where(table["sex"] == "man", np.resize(["x", "y"], 1500), "x")
        table.loc[0, ["sex", "origin", "savings", "métier"]] = [
            "woman",
            "y",
            987654.32,
            "Astronaut",
        ]
    return tables


def audit_first_row_change(tables, **options):
    converted = [table.copy() for table in tables]
    converted[0].loc[0, ["savings", "métier"]] = [12.5, "Clerk"]
    roles = {"target": "hired", "sensitive": ["sex", "origin"]}
    return kf.audit(converted, *tables, estimators=[LogisticRegression()], **roles, **options)


def test_table_report_holds_nothing_of_one_row(tables):
    report = audit_first_row_change(tables)
    assert report["changes"]["moves"] == []
    for text in (report.to_json(), report.to_html(), str(report)):
        for value in ("987654.", "987,654", "Astronaut", "sex=woman, origin=y"):
            assert value not in text
    assert "sex=woman, origin=x" in report["changes"]["by_group"]


def test_table_report_shows_rows_on_request(tables):
    assert "987654.32" in audit_first_row_change(tables, sample_rows=1).to_html()
