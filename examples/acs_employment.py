"""Equal error rates by disability on ACSEmployment. It needs the `acs` extra.

python acs_employment.py [STEPS]    downloads Massachusetts into ./data, unless it is there
"""

import sys

import keras_fairpre as kf

steps = int(sys.argv[1]) if len(sys.argv) > 1 else None
table = kf.datasets.load_acs("employment", "MA", download=True)
model = kf.TabularConverter(target="ESR", sensitive=["DIS"], criterion="separation", steps=steps)
model.fit(table, verbose=0)
print(model.check)
