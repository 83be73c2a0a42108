"""Compare keras_fairpre with its peers. Finished runs are cached in the output directory.

    pip install ".[acs,benchmark]"
    pip install --no-deps error-parity  # it asks for NumPy 1, and runs on 2
    python examples/benchmarks/field/run.py --quick --download

A scenario is TABLE:SENSITIVE_COLUMNS:CRITERION, such as adult:2:separation.
"""

import argparse
import json
import time
from functools import partial
from itertools import product
from pathlib import Path

import preprocessing
import references
from cases import Case, Dataset
from report import write_report
from tables import TABLES, load_table

from keras_fairpre.errors import FitError

BINARY, INDEPENDENCE = "one sensitive column", "independence only"
# Each method's function, its settings from mild to strong, and its requirements.
METHODS = {
    "unconverted": (preprocessing.run_unconverted, [0], ()),
    "keras_fairpre": (preprocessing.run_converter, [0.15, 0.05, 0.02], ()),
    "our labels": (preprocessing.run_label_converter, [0.15, 0.02], ()),
    "paper preset": (preprocessing.run_paper_preset, [0.1, 0.5], ()),
    "LEACE": (preprocessing.run_leace, [0.5, 1.0], ()),
    "Reweighing": (preprocessing.run_reweighing, [1], ()),
    "Feldman": (preprocessing.run_feldman, [0.5, 1.0], ()),
    "CorrelationRemover": (preprocessing.run_correlation_remover, [0.5, 1.0], ()),
    **{
        f"FairRR, {'forest' if forest else 'logistic'}{', told the group' if aware else ''}": (
            partial(preprocessing.run_fairrr, forest=forest, aware=aware),
            [0.1, 0.0],
            (BINARY,),
        )
        for forest, aware in product((False, True), repeat=2)
    },
    "TabFairGAN": (preprocessing.run_tabfairgan, [0.5, 2.0], (BINARY, INDEPENDENCE)),
    "mixup": (preprocessing.run_mixup, [0.1, 1, 10], ()),
    "* our weights": (references.train_weighted_boosting, [0.05], ()),
    "* ExponentiatedGradient": (references.train_exponentiated_gradient, [0.02], ()),
    "* OxonFair": (references.run_oxonfair, [0.02], ()),
    "* error-parity": (references.run_error_parity, [0.02], ()),
    "* penalised network": (references.train_penalised_network, [0.3, 3], ()),
    "* barycenter": (
        references.adjust_to_barycenter,
        [1, 0.75, 0.5, 0.3, 0.2, 0.1, 0.0],
        (INDEPENDENCE,),
    ),
}
# These never read the criterion, so one run is evaluated under both.
CRITERION_FREE = {"unconverted", "LEACE", "Reweighing", "Feldman", "CorrelationRemover", "mixup"}
CRITERIA = ("independence", "separation")
# The paper's twelve, and one for each other table.
SCENARIOS = [
    ":".join(parts)
    for table, (_, sensitive) in TABLES.items()
    for parts in product([table], "12"[: len(sensitive)], CRITERIA[: len(sensitive)])
]

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument(
    "--quick", action="store_true", help="at most 10,000 training and 10,000 test rows"
)
parser.add_argument("--scenarios", nargs="+", default=SCENARIOS, choices=SCENARIOS, metavar="S")
parser.add_argument("--methods", nargs="*", default=list(METHODS), choices=METHODS, metavar="M")
parser.add_argument("--seeds", nargs="+", type=int, default=range(10, 15))
parser.add_argument("--data", default="data", help="where the tables are kept")
parser.add_argument("--download", action="store_true", help="fetch the tables")
parser.add_argument("--out", type=Path, default=Path("benchmark"))
arguments = parser.parse_args()

run_directory = arguments.out / ("quick" if arguments.quick else "full") / "runs"
run_directory.mkdir(parents=True, exist_ok=True)


def get_run_path(key):
    name = "{scenario}-{seed}-{method}-{setting}.json".format(**key)
    return run_directory / name.replace(":", "-").replace("* ", "")


for seed, scenario in product(arguments.seeds, arguments.scenarios):
    table, columns, criterion = scenario.split(":")
    rows = load_table(table, arguments.data, arguments.download)
    case = Case.from_split(rows, TABLES[table][1][: int(columns)], criterion, seed, arguments.quick)
    is_satisfied = {BINARY: columns == "1", INDEPENDENCE: criterion == "independence"}
    for method in arguments.methods:
        run_method, settings, requirements = METHODS[method]
        for setting in (
            settings if all(is_satisfied[requirement] for requirement in requirements) else []
        ):
            key = {"scenario": scenario, "seed": seed, "method": method, "setting": setting}
            if get_run_path(key).exists():
                continue
            print(*key.values(), flush=True)
            start = time.process_time()
            try:
                scores = run_method(case, setting)
            except FitError as error:  # a collapsed fit gives no point on the curve
                print(error)
                scores = {}
            seconds = time.process_time() - start
            scores = case.score_downstream_models(scores) if isinstance(scores, Dataset) else scores
            for evaluated_criterion in CRITERIA if method in CRITERION_FREE else [criterion]:
                key["scenario"] = f"{table}:{columns}:{evaluated_criterion}"
                records = [
                    key
                    | {"model": m, "seconds": seconds}
                    | case.compute_metrics(s, evaluated_criterion)
                    for m, s in scores.items()
                ]
                get_run_path(key).write_text(json.dumps(records))

rows = [row for file in run_directory.glob("*.json") for row in json.loads(file.read_text())]
selected_rows = [
    r for r in rows if r["seed"] in arguments.seeds and r["scenario"] in arguments.scenarios
]
print(write_report(selected_rows, run_directory.parent))
