"""Text through a store's life, with the built-in encoder."""

import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import dpipe
from dpipe.ingest.encode import encode_table
from dpipe.living import upkeep
from dpipe.living.verify import verify
from dpipe.query.serving.opening import open_served
from dpipe.space.text.ngrams import MOST_CHARACTERS, NgramEncoder, hash_ngrams
from dpipe_storage.store import Store
from tests.living import copy_of, refit_here, stored
from tests.s3 import mock_s3
from tests.text.messages import fit_texts, messages

FOREIGN = {"我的银行卡被偷了请帮帮我": "cards", "转账一直没有到账怎么办": "transfers", "🔑🔒😡": "access"}
ODD = pd.DataFrame({"message": [*FOREIGN, None], "team": [*FOREIGN.values(), "cards"]})
TABLE = pd.concat([messages(120), ODD], ignore_index=True)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return fit_texts(tmp_path_factory.mktemp("text") / "store", TABLE)


@pytest.fixture
def embedded(monkeypatch):
    """How often each text has been embedded."""
    counts = Counter()
    embed = NgramEncoder.__call__
    monkeypatch.setattr(
        NgramEncoder, "__call__", lambda self, text: counts.update([text]) or embed(self, text)
    )
    return counts


def point_of(store, text):
    return open_served(Store.open(store), None).encoder.encode_one({"message": text})[0].numbers[0]


def test_text_is_one_feature_and_decides_unseen_messages(store):
    base = dpipe.open(store)
    unseen = messages(30, seed=1)
    assert base.weights == {"message": 1}
    assert (base.decide_many(unseen[["message"]])["team"] == unseen["team"]).mean() >= 0.9
    nearest = base.decide({"message": unseen["message"][0]}).precedents[0]
    gap = point_of(store, unseen["message"][0]) - point_of(store, nearest.values["message"])
    assert nearest.differences == {"message": 1}
    assert nearest.distance == pytest.approx(np.linalg.norm(gap), rel=1e-5)
    assert stored(store)["message"].equals(TABLE["message"])


def test_distances_are_those_of_tf_idf_while_the_texts_are_few(store):
    """With fewer texts than dimensions the SVD loses nothing. The oracle uses strings, and no hashes."""
    from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

    runs = CountVectorizer(analyzer="char", ngram_range=(2, 5)).build_analyzer()
    words = CountVectorizer(token_pattern=r"\w+", ngram_range=(1, 2)).build_analyzer()

    def ngrams(text):
        symbols = [each for each in text if ord(each) > 0x2600]
        return [*runs(f" {text} "), *(f"word:{word}" for word in words(text)), *symbols]

    texts = TABLE["message"].dropna()
    expected = TfidfVectorizer(analyzer=ngrams, binary=True).fit_transform(texts)
    encoder = open_served(Store.open(store), None).encoder
    found = encode_table(encoder, pa.table({"message": texts})).points.numbers
    np.testing.assert_allclose(2 * found @ found.T, (expected @ expected.T).toarray(), atol=2e-3)


OFF_TOPIC = [
    "Preheat the oven and whisk four eggs with sugar",
    "Who won the football match on Sunday evening?",
    "Play some quiet jazz in the living room",
    "Will it rain in Lisbon this weekend?",
    "The giraffe is the tallest of all animals",
]


@pytest.mark.parametrize("method", ["paper", pytest.param("auto", marks=pytest.mark.slow)])
def test_off_topic_text_is_unfamiliar_and_unsure_and_new_text_on_topic_is_neither(store, tmp_path, method):
    base = dpipe.open(store if method == "paper" else fit_texts(tmp_path / "store", messages(90), method))
    strange = base.decide_many(pd.DataFrame({"message": OFF_TOPIC}))
    assert strange["novelty"].min() > 0.95
    if method == "auto":
        assert strange["unfamiliar"].all() and strange["team_confidence"].max() < 0.5
    unseen = messages(320)[120:].reset_index()
    usual = base.decide_many(unseen[["message"]])
    assert usual["unfamiliar"].mean() <= 0.03 and 0.3 < usual["novelty"].median() < 0.75
    assert usual["team_confidence"].mean() == pytest.approx((usual["team"] == unseen["team"]).mean(), abs=0.1)


def test_texts_that_came_after_the_encoder_are_compared_by_their_unknown_words_too(store):
    late = [point_of(store, text) for text in OFF_TOPIC]
    gaps = np.linalg.norm(late - point_of(store, "The tallest of animals is a giraffe"), axis=1)
    assert gaps[-1] < 0.7 < 0.85 < gaps[:-1].min()


def test_an_encoder_without_a_sketch_sums_the_known_ngrams_alone():
    ngrams = hash_ngrams("ab")
    encoder = NgramEncoder(ngrams, np.ones((len(ngrams), 200), np.int16))
    assert encoder("ab xyz").tolist() == [len(ngrams)] * 200


def test_a_text_has_the_same_bits_alone_in_a_table_and_in_the_store(store):
    served = open_served(Store.open(store), None)
    texts = TABLE["message"].tolist()
    alone = np.concatenate([served.encoder.encode_one({"message": text})[0].numbers for text in texts])
    together = encode_table(served.encoder, pa.table({"message": TABLE["message"][::-1]})).points.numbers
    kept = served.node_index.situations["euclidean"].take(
        served.node_index.plain_nodes.take(np.arange(len(texts)))
    )
    assert alone.tobytes() == together[::-1].tobytes() == kept.numbers.tobytes()


def test_any_script_is_read_and_what_is_empty_or_unknown_is_unused(store):
    base = dpipe.open(store)
    for asked, known in zip(["银行卡被偷", "转账没到", "😡🔑"], FOREIGN, strict=True):
        assert base.similar({"message": asked}, count=1)[0].values["message"] == known
    for text in (None, "", "  ", "n/a", "ωψχφ"):
        decision = base.decide({"message": text})
        assert decision.unused == ("message",) and decision.unfamiliar
    # An empty text is no nearer to the others than an unrelated one is.
    assert np.linalg.norm(point_of(store, None) - point_of(store, "my card")) == pytest.approx(1, abs=1e-5)
    long = "my card was stolen " * (MOST_CHARACTERS // 19 + 1)
    assert hash_ngrams(long).tolist() == hash_ngrams(long + "password \ud800").tolist()
    assert base.decide({"message": "my card was stolen \ud800"}).action == {"team": "cards"}


def test_each_text_is_embedded_once_through_adds_refits_and_prunes(tmp_path, embedded):
    store = fit_texts(tmp_path / "store", messages(120))
    dpipe.add(store, messages(20, seed=1))
    upkeep.prune(str(store), keep=0, grace_minutes=0)
    late = dpipe.open(store).decide({"message": "asked"})
    assert late.precedents and not refit_here(store).full
    dpipe.add(store, messages(10, seed=2))
    assert refit_here(store, full=True).full
    upkeep.prune(str(store), keep=0, grace_minutes=0)
    assert dpipe.open(store).decide({"message": "asked again"}).precedents
    assert len(embedded) == 152 and set(embedded.values()) == {1}
    assert verify(str(store))["sound"]


@pytest.mark.slow
def test_the_encoder_is_fitted_again_once_most_texts_are_new_to_it(tmp_path):
    store = fit_texts(tmp_path / "store", messages(20))
    assert dpipe.open(store).decide({"message": "ωψχφ"}).unused
    dpipe.add(store, messages(25, seed=1).assign(message=lambda table: table["message"] + " ωψχφ"))
    refit_here(store)
    assert not dpipe.open(store).decide({"message": "ωψχφ"}).unused
    upkeep.prune(str(store), keep=0, grace_minutes=0)
    assert len(list(store.glob("stages/encoder-*.json"))) == 1


@pytest.mark.parametrize("pattern", ["encoder-*/directions", "vectors-*/vectors"])
def test_damage_is_found_and_a_full_refit_mends_it(store, tmp_path, pattern):
    store = copy_of(store, tmp_path)
    (chunk,) = store.glob(f"stages/{pattern}/c.0.0")
    chunk.write_bytes(chunk.read_bytes()[::-1])
    assert [each["key"] for each in verify(str(store))["problems"]] == [str(chunk.relative_to(store))]
    refit_here(store, full=True)
    upkeep.prune(str(store), keep=0, grace_minutes=0)
    assert verify(str(store))["sound"]


@pytest.mark.slow
def test_a_decision_on_text_imports_nothing_heavy(store):
    script = (
        "import sys, dpipe; dpipe.open(sys.argv[1]).decide({'message': 'my card'}); "
        "print({'scipy', 'sklearn', 'numba', 'pyarrow', 'pandas', 'zarr', 'onnxruntime'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, store], text=True) == "set()\n"


@pytest.mark.slow
def test_a_texts_weight_is_learned_beside_other_features(tmp_path):
    random = np.random.default_rng(0)
    table = messages(400).assign(size=random.random(400), region=random.choice(list("abcd"), 400))
    by_text = dpipe.open(fit_texts(tmp_path / "text", table, "auto")).weights
    assert by_text["message"] == 1 and max(by_text["size"], by_text["region"]) <= 0.35
    table["team"] = np.where(table["size"] > 0.5, "large", "small")
    base = dpipe.open(fit_texts(tmp_path / "size", table, "auto"))
    assert base.weights["size"] == 1 and base.weights["message"] <= 0.35
    decision = base.decide({"size": 0.9, "region": "a"})
    assert (decision.action, decision.unused) == ({"team": "large"}, ("message",))


@pytest.mark.slow
def test_text_on_a_cluster_in_groups_the_report_and_a_team(fit, client, tmp_path):
    table = messages(1500).assign(size=np.random.default_rng(0).random(1500))
    store = fit(table, "team", shard_rows=500)
    unseen = messages(60, seed=1).assign(size=0.5)
    assert dpipe.evaluate(store, unseen, client=client)["score"] >= 0.95
    dpipe.groups(store, client=client)
    dpipe.write_report(store, tmp_path / "report.html")
    dpipe.split(store, tmp_path / "team", agents=2, client=client)
    shutil.rmtree(store)
    team = dpipe.open_team(tmp_path / "team")
    assert (team.decide_many(unseen.drop(columns="team"))["team"] == unseen["team"]).mean() >= 0.95
    assert team.decide({"message": "my card was stolen", "size": 0.5}).precedents[0].values["team"] == "cards"
    assert all(verify(agent)["sound"] for agent in team.agents.values())


@pytest.mark.slow
def test_a_store_in_a_bucket_decides_as_one_in_a_folder(store, tmp_path):
    unseen = messages(20, seed=1)[["message"]]
    with mock_s3(tmp_path):
        remote = fit_texts("s3://bucket/text", TABLE)
        theirs, ours = (
            dpipe.open(each).decide_many(unseen).drop(columns="state") for each in (remote, store)
        )
        assert theirs.equals(ours)
        dpipe.add(remote, messages(10, seed=2))
        refit_here(remote)
        upkeep.prune(remote, keep=0, grace_minutes=0)
        assert verify(remote)["sound"] and dpipe.open(remote).decide({"message": "my card"}).precedents
