"""The store that a fitted estimator keeps."""

import io
import tarfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Self

import pandas as pd

from dpipe.cluster.connection import IN_PROCESS
from dpipe.ingest.sources.gather import gather
from dpipe.progress import Progress
from dpipe.query.base import Base
from dpipe.query.serving.opening import open_version
from dpipe.settings import Columns, Settings
from dpipe.shared_folder import SharedFolder
from dpipe.signals import cleanup_on_signal
from dpipe.stages import pipeline
from dpipe.version.coordinates import spectrum_at
from dpipe.version.map_layout import MapLayout
from dpipe_storage.store import Store


class _TemporaryStore:
    """A store that lasts as long as this object does in any process, and travels inside its pickle.

    Pickles name this class, so it keeps its name.
    """

    def __init__(self) -> None:
        self._shared = SharedFolder()
        self.folder = self._shared.path

    @cleanup_on_signal()
    def fit(
        self, frame: pd.DataFrame, kinds: Mapping[str, str], columns: Columns, settings: Settings
    ) -> Self:
        schema = Path(self.folder, "schema.toml")
        schema.write_text("\n".join(["[kinds]", *(f'{name} = "{kind}"' for name, kind in kinds.items())]))
        columns = replace(columns, schema_file=str(schema), no_group=True)
        pipeline.fit(
            str(Path(self.folder, "store")), gather(frame), columns, settings, IN_PROCESS, Progress()
        )
        self._open()
        return self

    def layout(self) -> MapLayout | None:
        return self.opened.layout(spectrum_at(self.opened.version.maps, None))

    def _open(self) -> None:
        location = Path(self.folder, "store")
        self.base = Base(location)
        self.opened = open_version(Store.open(location), None)

    def __getstate__(self) -> bytes:
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            archive.add(Path(self.folder, "store"), "store")
        return packed.getvalue()

    def __setstate__(self, packed: bytes) -> None:
        _TemporaryStore.__init__(self)
        with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
            archive.extractall(self.folder, filter="data")
        self._open()
