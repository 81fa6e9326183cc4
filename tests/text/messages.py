"""Made-up messages to a help desk, whose topic settles the team that gets them."""

import numpy as np
import pandas as pd

from dpipe.cluster.connection import IN_PROCESS
from dpipe.ingest.sources.gather import gather
from dpipe.progress import Progress
from dpipe.settings import Columns, Settings
from dpipe.stages import pipeline
from tests.living import QUICK

TOPICS = {
    "cards": ["my card was stolen", "the card has not arrived", "I need a replacement card"],
    "transfers": ["my transfer is pending", "the transfer went to a wrong account", "a transfer failed"],
    "access": ["I forgot my password", "the password is rejected", "I cannot log in with my password"],
}
OPENINGS = ["Hello,", "Good morning,", "Sorry to write again, but", "Since yesterday", "Please help,"]
ENDINGS = ["thank you", "what can I do?", "it is urgent", "please call me", "and nobody answers"]


def messages(rows, seed=0):
    """No two are the same, here or under another seed."""
    random = np.random.default_rng(seed)
    teams = random.choice(list(TOPICS), rows)
    texts = [
        f"{random.choice(OPENINGS)} {random.choice(TOPICS[team])}, {random.choice(ENDINGS)} #{seed}-{row}"
        for row, team in enumerate(teams)
    ]
    return pd.DataFrame({"message": texts, "team": teams})


def fit_texts(store, table=None, method="paper", settings=None, **columns):
    sources = [] if table is None else gather(table)
    settings = Settings(**QUICK | {"method": method} | (settings or {}))
    pipeline.fit(str(store), sources, Columns(("team",), **columns), settings, IN_PROCESS, Progress())
    return store
