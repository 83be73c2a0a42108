# lazy_loader reads these imports at run time, and type checkers read them too.
from . import datasets as datasets
from . import metrics as metrics
from .adjuster.estimator import BarycenterAdjuster as BarycenterAdjuster
from .auditing.auditor import audit as audit
from .errors import FitError as FitError
from .errors import GoalMissedWarning as GoalMissedWarning
from .errors import InputError as InputError
from .estimators import ConvertedClassifier as ConvertedClassifier
from .estimators import ConvertedRegressor as ConvertedRegressor
from .estimators import ConverterTransformer as ConverterTransformer
from .images.model import ImageConverter as ImageConverter
from .images.saved_converter import SavedImageConverter as SavedImageConverter
from .images.settings import ImageSettings as ImageSettings
from .loading import load as load
from .monitoring import monitor_scores as monitor_scores
from .runtime.spark import convert_spark as convert_spark
from .settings import Settings as Settings
from .settings.rules_file import read_rules as read_rules
from .sweeping import sweep as sweep
from .tabular.model import TabularConverter as TabularConverter
from .tabular.saved_converter import SavedConverter as SavedConverter
from .training.converter_layer import ConverterLayer as ConverterLayer

__version__: str

def register_models() -> None: ...
