"""A table's columns, their levels and their relations. Importing it loads no SciPy or sklearn."""

# ruff: noqa: F401  (every import is a re-export)
from .cells import (
    MISSING_TOKENS,
    compute_token,
    holds_plain_values,
    normalize_spelling,
    parse_numbers,
)
from .columns import (
    MAX_VALUE,
    MIN_INDIVIDUALS,
    MISSING_VALUE,
    RARE_LABEL,
    CategoryColumn,
    Column,
    NumberColumn,
    make_comparable,
)
from .encoded_table import EncodedTable, encode_table
from .frames import is_arrow_table, restore_library, to_pandas
from .groups import MAX_DISCRETE_LEVELS, format_band, get_level_bands
from .hashing import WORD_MASK, generate_salts, hash_ids, mix_bits
from .individuals import (
    compute_design_effect,
    count_individuals,
    identify_individuals,
    sample_individuals,
    shuffle_individuals,
)
from .inference import (
    MAX_COLUMNS,
    MIN_TABLE_ROWS,
    fit_groups,
    fit_target_column,
    infer_schema,
    validate_rules,
)
from .known_groups import format_known_groups, get_discrete_values
from .links import ColumnGroup, Link, count_attributes, get_blocks, get_columns, get_lattices
from .names import list_index_columns, normalize_column_names
from .outcomes import find_positive_class
from .preparation import PreparedTable, prepare_table
from .relations import Formula, Order, Relations, mask_within_ranges
from .rules import ColumnRule, GroupLimit, parse_group_limits
from .sampling_design import (
    compute_effective_counts,
    parse_times,
    parse_weights,
    resample_by_weight,
    sample_systematically,
)
from .schema import Schema
