"""The fitting half of each kind of part: which models its guide has, and what they learn."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np

from dpipe.learn import models, regression
from dpipe.learn.sample import Sample, commonest
from dpipe.learn.task import Fitted, PartTask, Truth
from dpipe.space.guide import Inputs
from dpipe.space.points import Floats, Ints
from dpipe.space.schema import AMOUNT


@dataclass(frozen=True)
class Learner:
    codes: Callable[[Ints, Inputs], Ints]  # from the rows' codes, the values that the guide speaks for
    suited: Callable[[PartTask, int], list[str]]  # the models to try with so many rows
    fit: Callable[[PartTask, Sample, Collection[str]], Fitted]
    truth: Callable[[PartTask, Ints], Truth]  # what a model learns from known codes
    targets: Callable[[PartTask, Ints], Floats]  # what a perfect guide would give for known codes
    default_says: Mapping[str, float]
    # Errors are multiplied by this when the says are fitted, so that the defaults weigh alike for all kinds.
    error_scale: float = 1.0


CLASSIFIERS = Learner(
    lambda codes, inputs: commonest(codes, models.most_values(inputs)),
    models.suited,
    models.fit_models,
    models.truth_of,
    lambda part_task, codes: (codes[:, None] == part_task.codes) * 1.0,
    models.DEFAULT_SAYS,
)
REGRESSORS = Learner(
    lambda codes, _: np.zeros(int((codes >= 0).any()), int),
    regression.suited,
    regression.fit_models,
    regression.truth_of,
    regression.targets,
    regression.DEFAULT_SAYS,
    error_scale=3.0,
)
LEARNERS = {"category": CLASSIFIERS, "bins": CLASSIFIERS, AMOUNT: REGRESSORS}
