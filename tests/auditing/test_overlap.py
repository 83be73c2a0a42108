"""Test rows whose id is also a training row's are left out of an audit."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import keras_fairpre as kf
from keras_fairpre.schema.hashing import hash_ids

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format_1"
ESTIMATORS = [DecisionTreeClassifier(random_state=0)]  # memorises its training rows


def test_overlap_does_not_change_figures():
    model, table = kf.load(FORMAT_1 / "table_rules"), pd.read_csv(FORMAT_1 / "train.csv")
    expected = kf.audit(model, table[:2000], table[2000:], estimators=ESTIMATORS)
    report = kf.audit(model, table[:2000], table[1000:], estimators=ESTIMATORS)
    assert expected["notes"] == []
    assert report["notes"] == [
        "Test rows left out, since they copy a training row or share its id: 1,000."
    ]
    assert report.to_dict() | {"notes": []} == expected.to_dict()


@pytest.mark.parametrize("test_rows", [slice(1, 2000), slice(1000, 2020)])
def test_too_few_remaining_rows_are_refused(test_rows):
    model, table = kf.load(FORMAT_1 / "table_rules"), pd.read_csv(FORMAT_1 / "train.csv")
    with pytest.raises(kf.InputError, match="too few.*share its id.*held-out"):
        kf.audit(model, table[:2000], table[test_rows], estimators=ESTIMATORS)


def test_ids_match_by_text_not_by_dtype_or_hash(make_people):
    train = make_people(500).assign(ref=["plumless", *map(str, range(499))])
    test = make_people(500, 1).assign(ref=["buckeroo", *np.arange(489.0, 988)])
    assert hash_ids(train["ref"])[0] == hash_ids(test["ref"])[0]
    roles = {"target": "hired", "sensitive": "sex", "id": "ref"}
    report = kf.audit((train, test), train, test, estimators=ESTIMATORS, **roles)
    assert report["rows"] == {"train": 500, "test": 490}
