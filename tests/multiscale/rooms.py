"""A synthetic grid of two rooms and a door, whose values value iteration gives exactly."""

import numpy as np
import pandas as pd

from dpipe.cluster.connection import IN_PROCESS
from dpipe.ingest.sources.gather import gather
from dpipe.progress import Progress
from dpipe.settings import Columns, Settings
from dpipe.stages import pipeline

MOVES = {"north": (0, 1), "south": (0, -1), "east": (1, 0), "west": (-1, 0)}
CELLS = [(x, y) for x in range(11) for y in range(5) if x != 5 or y == 2]
PLACES = pd.DataFrame(CELLS, columns=["x", "y"])
# Going north from here earns 1 and ends the episode.
EXIT, DISCOUNT = (10, 4), 0.9
SCHEMA = "".join(f'{key} = "{key}"\n' for key in ("action", "episode", "step", "reward", "ending"))
SETTINGS = {"method": "paper", "epsilons": (0.3,), "levels": (1,), "neighbors": 6, "components": 50}


def move(cell, action):
    after = (cell[0] + MOVES[action][0], cell[1] + MOVES[action][1])
    return None if (cell, action) == (EXIT, "north") else after if after in CELLS else cell


def walks(seed=0, steps=4):
    """From every cell and first action, a few random steps. The rows are shuffled."""
    random, rows = np.random.default_rng(seed), []
    for episode, (cell, action) in enumerate((cell, action) for cell in CELLS for action in MOVES):
        for step in range(steps):
            after = move(cell, action)
            rows.append((f"{seed}-{episode}", step, *cell, action, float(after is None), after is None))
            if after is None:
                break
            cell, action = after, str(random.choice(list(MOVES)))
    frame = pd.DataFrame(rows, columns=["episode", "step", "x", "y", "action", "reward", "ending"])
    return frame.sample(frac=1, random_state=seed, ignore_index=True)


def exact_values():
    """Cell × action."""
    following = np.array([[[*CELLS, None].index(move(cell, action)) for action in MOVES] for cell in CELLS])
    values = np.zeros(following.shape)
    for _ in range(200):
        values = (following == len(CELLS)) + DISCOUNT * np.append(values.max(axis=1), 0)[following]
    return values


def fit_rooms(folder, source, schema=SCHEMA, progress=None, **settings):
    (folder / "schema.toml").write_text(schema)
    columns, store = Columns(schema_file=str(folder / "schema.toml")), str(folder / "store")
    settings = Settings(**SETTINGS | settings)
    pipeline.fit(store, gather(source), columns, settings, IN_PROCESS, progress or Progress())
    return store


def values_in(decisions):
    return decisions[[f"value({action})" for action in MOVES]].to_numpy()
