"""A sentence model from the hub, and from a folder."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pytest

import dpipe
from dpipe.ingest.encode import encode_table
from dpipe.query.serving.opening import open_served
from dpipe.space.text.sentence_model import FILES, import_extra
from dpipe_storage.store import Store
from tests.living import refit_here
from tests.s3 import mock_s3
from tests.text.messages import fit_texts, messages

pytestmark = pytest.mark.slow

MODEL = "Xenova/all-MiniLM-L6-v2"
TEXTS = ["A thief took my Mastercard", "我的银行卡被偷了 😡", "where is my money " * 100]


@pytest.fixture(scope="module")
def snapshot():
    return import_extra("huggingface_hub").snapshot_download(MODEL, allow_patterns=list(FILES.values()))


@pytest.fixture
def folder(snapshot, tmp_path):
    return shutil.copytree(snapshot, tmp_path / "model")


def tokens_of(snapshot, texts):
    """The network's output for one padded batch, as the repository's tokenizer cuts and pads it."""
    tokenizer = import_extra("tokenizers").Tokenizer.from_file(f"{snapshot}/tokenizer.json").compile()
    encoded = [tokenizer.encode(text) for text in texts]
    ids = np.array([each.ids for each in encoded], np.int64)
    mask = np.array([each.attention_mask for each in encoded], np.int64)
    session = import_extra("onnxruntime").InferenceSession(f"{snapshot}/onnx/model.onnx")
    return session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0], mask


def assert_vectors(store, expected):
    encoder = open_served(Store.open(store), None).encoder
    together = encode_table(encoder, pa.table({"message": TEXTS})).points.numbers
    alone = np.concatenate([encoder.encode_one({"message": text})[0].numbers for text in TEXTS])
    assert together.tobytes() == alone.tobytes()
    units = expected / np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(np.sqrt(2) * alone[:, :-1], units, atol=1e-5)


def test_a_model_by_name_is_kept_in_the_store(fit, snapshot, monkeypatch):
    store = fit(messages(150), "team", text_model=MODEL)
    tokens, mask = tokens_of(snapshot, TEXTS)
    assert_vectors(store, (tokens * mask[:, :, None]).sum(axis=1))
    monkeypatch.setattr(import_extra("huggingface_hub"), "snapshot_download", None)
    dpipe.add(store, messages(10, seed=1))
    assert refit_here(store, full=True).outcome == "served"
    assert len(list(store.glob("stages/vectors-*.json"))) == 2
    base = dpipe.open(store)
    assert base.decide({"message": TEXTS[0]}).action == {"team": "cards"}
    assert base.decide({"message": ""}).unused == ("message",)
    assert base.similar({"message": messages(150)["message"][9]}, count=1)[0].distance == 0


def test_a_folders_pooling_and_length_are_followed_and_a_change_is_an_error(snapshot, folder, tmp_path):
    (folder / "1_Pooling").mkdir()
    (folder / FILES["pooling"]).write_text(json.dumps({"pooling_mode_cls_token": True}))
    store = fit_texts(tmp_path / "store", messages(30), text_model=str(folder))
    assert_vectors(store, tokens_of(snapshot, TEXTS)[0][:, 0])

    (folder / FILES["sentence_config"]).write_text(json.dumps({"max_seq_length": 6}))
    with pytest.raises(dpipe.InputError, match="has changed since the store took it"):
        refit_here(store, full=True)
    fit_texts(store, text_model=str(folder.rename(tmp_path / "short")))
    shutil.rmtree(tmp_path / "short")
    encoder = open_served(Store.open(store), None).encoder
    first, second = (encoder.encode_one({"message": f"my card is lost {end}"})[0] for end in ("now", "again"))
    assert first.numbers.tobytes() == second.numbers.tobytes()
    assert refit_here(store, full=True).outcome == "served"
    fit_texts(store, text_model="built-in")
    assert dpipe.open(store).decide({"message": "ωψχφ"}).unused


def test_a_folder_in_a_bucket_is_looked_for_there(tmp_path):
    with mock_s3(tmp_path) as server:
        server.put(f"model/{FILES['network']}", b"network")
        with pytest.raises(dpipe.InputError, match=r"s3://bucket/model has no tokenizer\.json"):
            fit_texts(tmp_path / "store", messages(30), text_model="s3://bucket/model")


def test_a_folder_without_a_sound_model_is_explained(folder, tmp_path):
    (folder / FILES["network"]).write_bytes(b"no model")
    with pytest.raises(dpipe.InputError, match="cannot be run"):
        fit_texts(tmp_path / "store", messages(30), text_model=str(folder))
    (folder / FILES["network"]).unlink()
    with pytest.raises(dpipe.InputError, match=r"has no onnx/model\.onnx"):
        fit_texts(tmp_path / "store", text_model=str(folder))
