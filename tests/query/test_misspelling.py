import numpy as np
import pandas as pd
import pytest

import dpipe
from tests.living import fit_here

WHOLE = {"Temperature": 0.9, "Age": 0.5, "Wind speed": 0.5}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    table = pd.DataFrame(np.random.default_rng(0).random((60, 3)), columns=list(WHOLE))
    table = table.assign(action=np.where(table.Temperature > 0.5, "cool", "heat"), Temperature_unit="C")
    return dpipe.open(fit_here(tmp_path_factory.mktemp("misspelling") / "store", table, ("action",)))


def spelled(feature, key):
    return {key if name == feature else name: value for name, value in WHOLE.items()}


@pytest.mark.parametrize(
    ("feature", "key"),
    [("Temperature", "Temprature"), ("Temperature", "temp"), ("Age", "Aeg"), ("Wind speed", "wind_sped")],
)
def test_a_misspelled_key_is_refused_by_name(base, feature, key):
    situation = spelled(feature, key)
    for ask in (base.decide, lambda s: list(base.refine(s)), lambda s: base.decide(pd.Series(s))):
        with pytest.raises(dpipe.InputError, match=f"has '{key}' but lacks '{feature}'"):
            ask(situation)
    for records in ([situation], [WHOLE, situation]):
        for ask in (base.decide_many, lambda frame: base.embed(frame, 0.5, 1)):
            with pytest.raises(dpipe.InputError, match=f"'{feature}'"):
                ask(pd.DataFrame(records))


def test_other_keys_and_absent_features_are_allowed(base):
    assert base.decide(WHOLE | {"Temprature": 0.1}) == base.decide(WHOLE)
    assert base.decide(spelled("Wind speed", "wind_speed")) == base.decide(WHOLE)
    assert base.decide(spelled("Temperature", "request")).unused == ("Temperature",)
    assert base.decide(spelled("Temperature", "Temperature_unit")).unused == ("Temperature",)
    assert base.decide(WHOLE | {"Temperature": None, "temp": 3}).unused == ("Temperature",)
