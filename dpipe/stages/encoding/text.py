"""Putting a column's encoder of text in the store: a copy of a sentence model, or a fitted built-in one."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate, takewhile
from pathlib import Path

import numpy as np

from dpipe.cluster.run import Run, stream
from dpipe.errors import InputError
from dpipe.ingest.blocks import read_standing
from dpipe.ingest.columns import blanked, column_or_empty, values_of
from dpipe.learn.ngrams import fit_ngrams
from dpipe.location import LocalLocation, Location
from dpipe.space.features.feature import Embedding, Feature
from dpipe.space.features.text import load_encoder
from dpipe.space.text.sentence_model import FILES, import_extra
from dpipe.space.values import MISSING, as_word
from dpipe_storage.arrays import write_array
from dpipe_storage.experiences.contents import Contents
from dpipe_storage.experiences.retired import read_retired
from dpipe_storage.outputs import Output, damage_of, output_of
from dpipe_storage.store import Store, StoreError

STAGE = "encoder"
REVISION = 1
NGRAM_ARRAYS = {"ngrams": ["ngram"], "directions": ["ngram", "dimension"], "unknown": ["weight"]}
SAMPLE_TEXTS = 20_000
SAMPLE_CHARACTERS = 2_000_000
# Of one text. The beginnings of many say more than the whole of a few.
SAMPLED_LENGTH = 1000


def find_encoder(run: Run, contents: Contents, feature: Feature, earlier: Embedding | None) -> Embedding:
    wanted = feature.embedding
    assert wanted is not None
    if earlier is not None and not (earlier.encoder and earlier.model == wanted.model):
        earlier = None
    if wanted.model:
        return _sentence_model(run, wanted, earlier)
    if earlier and earlier.arrays == tuple(NGRAM_ARRAYS) and _is_sound(run.store, earlier):
        # Each new encoder embeds every text again, so there is one only when most are new to the last.
        new = read_retired(run.store, contents.retirements).standing(earlier.experiences, contents.numbered)
        if 2 * len(new) <= contents.count:
            return earlier
    subject = (REVISION, NGRAM_ARRAYS, contents, feature.name, feature.missing)
    return output_of(run.store, STAGE, subject, Embedding, partial(_fit, run, contents, feature, wanted))


def _is_sound(store: Store, embedding: Embedding) -> bool:
    with suppress(StoreError):
        return not any(damage_of(store, store.read(f"{embedding.encoder}.json", Output)))
    return False


def _fit(run: Run, contents: Contents, feature: Feature, wanted: Embedding, folder: str) -> Embedding:
    samples = stream(
        run.client, partial(_sample, run.store, contents, feature), run.plan.blocks(0, contents.numbered)
    )
    sample = reduce(lambda texts, more: _first_by_hash([*texts, *more]), samples)
    (dimensions,) = run.each("fitting the encoder", partial(_write_ngrams, run.store, folder), [sample])
    arrays = tuple(NGRAM_ARRAYS)
    return replace(
        wanted, dimensions=dimensions, encoder=folder, arrays=arrays, experiences=contents.numbered
    )


def _sample(store: Store, contents: Contents, feature: Feature, rows: range) -> list[str]:
    texts = list[str]()
    retired = read_retired(store, contents.retirements)
    for _, piece in read_standing(store, contents.batches, rows.start, rows.stop, retired):
        cells = map(
            as_word, values_of(blanked(column_or_empty(piece, feature.name), feature.missing).unique())
        )
        texts = _first_by_hash([*texts, *(t[:SAMPLED_LENGTH] for t in cells if t.lower() not in MISSING)])
    return texts


def _first_by_hash(texts: Iterable[str]) -> list[str]:
    """A sample of the distinct texts that depends on neither their order nor how they are cut into blocks."""
    drawn = sorted(set(texts), key=lambda text: hashlib.sha256(text.encode()).digest())[:SAMPLE_TEXTS]
    fitting = takewhile(lambda size: size <= SAMPLE_CHARACTERS, accumulate(map(len, drawn)))
    # With the first that does not fit, which keeps later ones out when samples are joined.
    return drawn[: len(list(fitting)) + 1]


def _write_ngrams(store: Store, folder: str, texts: list[str]) -> int:
    encoder = fit_ngrams(texts or ["none"])
    for name, dimensions in NGRAM_ARRAYS.items():
        write_array(store, f"{folder}/{name}", getattr(encoder, name), dimensions)
    return int(encoder.directions.shape[1])


def _sentence_model(run: Run, wanted: Embedding, earlier: Embedding | None) -> Embedding:
    """The hub is asked only if the store has no sound copy. A folder that is at hand is always compared."""
    if earlier and not Path(wanted.model).is_dir() and _is_sound(run.store, earlier):
        return earlier
    files = _read_model(wanted.model)
    checksum = hashlib.sha256(b"".join(hashlib.sha256(each).digest() for each in files.values())).hexdigest()
    if earlier and earlier.checksum != checksum:
        raise InputError(
            f"The model {wanted.model} has changed since the store took it: its checksum was "
            f"{earlier.checksum[:12]}, and is {checksum[:12]}. Put the old one back or, to embed every text "
            "again, give --text-model a copy of the new one in another folder."
        )
    wanted = replace(wanted, arrays=tuple(files), checksum=checksum)
    stored = output_of(run.store, STAGE, (REVISION, checksum), Embedding, partial(_copy, run, wanted, files))
    return replace(stored, model=wanted.model)


def _read_model(model: str) -> dict[str, bytes]:
    folder = Location.at(model)
    if isinstance(folder, LocalLocation) and not folder.is_folder():
        hub = import_extra("huggingface_hub")
        try:
            folder = Location.at(hub.snapshot_download(model, allow_patterns=[*FILES.values(), "model.onnx"]))
        except Exception as error:  # the hub's client has no one class for a wrong name and a lost network
            raise InputError(
                f"--text-model {model} is no folder, and could not be fetched from the Hugging Face Hub "
                f"({type(error).__name__}). Check the name and the network, or give a folder with the model."
            ) from error
    paths = {name: folder / file for name, file in FILES.items()}
    if not paths["network"].is_file():
        paths["network"] = folder / "model.onnx"
    for needed in ("network", "tokenizer"):
        if not paths[needed].is_file():
            raise InputError(
                f"--text-model {model} has no {FILES[needed]}. Give a model that has been exported to ONNX, "
                "such as Xenova/all-MiniLM-L6-v2."
            )
    return {name: path.read_bytes() for name, path in paths.items() if path.is_file()}


def _copy(run: Run, wanted: Embedding, files: dict[str, bytes], folder: str) -> Embedding:
    for name, content in files.items():
        write_array(run.store, f"{folder}/{name}", np.frombuffer(content, np.uint8), ["byte"])
    embedding = replace(wanted, encoder=folder)
    (dimensions,) = run.each("trying the model", partial(_measure, run.store), [embedding])
    return replace(embedding, dimensions=dimensions)


def _measure(store: Store, embedding: Embedding) -> int:
    try:
        return len(load_encoder(store, embedding)("A few words."))
    except (InputError, StoreError):
        raise
    except Exception as error:  # ONNX Runtime's errors have no base class of their own
        raise InputError(
            f"--text-model {embedding.model} cannot be run: {str(error).rstrip('.')}. Give a sentence model "
            "whose weights are all in its model.onnx, such as Xenova/all-MiniLM-L6-v2."
        ) from error
