"""Which columns are text."""

from dataclasses import replace

import pandas as pd
import pytest

from dpipe.errors import InputError
from dpipe.ingest.schema.infer import infer_schema
from dpipe.ingest.schema.roles import resolve_roles, roles_of
from dpipe.ingest.schema.schema_file import write_schema
from dpipe.settings import Columns
from dpipe_storage.state import State

SENTENCE = "My order {} has not come yet"


def table(pattern, distinct=40):
    return pd.DataFrame(
        {"x": [pattern.format(row % distinct) for row in range(40)], "y": [1, 2] * 20, "act": "a"}
    )


@pytest.mark.parametrize(
    ("pattern", "distinct", "kind"),
    [
        (SENTENCE, 40, "text"),
        (SENTENCE, 25, "text"),
        ("wake me up at {}", 40, "text"),
        ("Где мой заказ номер {}?", 40, "text"),
        ("我的订单{}到现在还没有送到", 40, "text"),
        ("WHY HAS MY ORDER STILL NOT BEEN SENT TO ME {}", 40, "text"),
        (SENTENCE, 10, "word"),
        ("Braund, Mr. Owen Harris {}", 40, None),
        ("{} North Main Street Apt 4", 40, None),
        ("red wine {}", 25, "word"),
        ("a3f9-{}-bc77-0e1d", 40, None),
        ("user{}@example.org", 40, None),
        ("{{'size': {}, 'colour': 'red', 'new': True}}", 40, None),
        ("[{}, 0.5]", 40, "vector"),
        ("[{}, 10]", 4, "word"),
    ],
)
def test_sentences_are_text_and_labels_names_and_codes_are_not(ingest, pattern, distinct, kind):
    assert ingest(table(pattern, distinct)).kinds.get("x") == kind


def test_text_can_be_named_in_an_option_or_a_schema_file(ingest):
    short = table("red wine {}")
    found = ingest(short, text=["x"], text_model="some/model")
    assert found.schema.features[0].embedding.model == "some/model"
    roles = resolve_roles(list(short), Columns(["act"], text_model="some/model"))
    for schema in ('text = "x"\ntext_model = "some/model"', write_schema(found.schema, roles, "", [])):
        assert ingest(short, schema=schema).schema == found.schema
    assert any("--text-model is not used" in each for each in ingest(short, text_model="some/model").warnings)
    with pytest.raises(InputError, match="both --text and --action"):
        ingest(short, text=["act"])


def test_a_store_from_before_text_keeps_its_kinds(ingest):
    found = ingest(table(SENTENCE, 25))
    earlier = roles_of(replace(State(), roles={"action": ["act"]}))
    for text, kind in (((), "word"), (["x"], "text")):
        roles = resolve_roles(["x", "y", "act"], Columns(text=text), earlier)
        assert infer_schema(found.store, found.batches, roles)[0].features[0].kind == kind
