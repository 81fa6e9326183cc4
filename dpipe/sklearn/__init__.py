"""scikit-learn estimators. They run the product's own stages in this process, on a temporary store."""

from dpipe.sklearn.diffusion_map import DiffusionMap
from dpipe.sklearn.predictors import ExperienceClassifier, ExperienceRegressor
from dpipe.sklearn.temporary_store import _TemporaryStore

__all__ = ["DiffusionMap", "ExperienceClassifier", "ExperienceRegressor"]

# Users' pickles name these classes, so they name this package, whose modules may then be renamed.
for _pickled in (DiffusionMap, ExperienceClassifier, ExperienceRegressor, _TemporaryStore):
    _pickled.__module__ = __name__
