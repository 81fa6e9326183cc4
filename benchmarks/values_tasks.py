"""Two control tasks. Each steps many episodes at once, and samples them under a random policy."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

ACTIONS = 3
# From states, a row each, to actions.
Act = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Task:
    features: tuple[str, str]
    # From a seed, the transitions of a random policy.
    sample: Callable[[int], pd.DataFrame]
    # From a policy, a seed and a number of episodes: each one's score from 0 to 1, and its steps.
    play: Callable[[Act, int, int], tuple[np.ndarray, np.ndarray]]


def _frame(rows: list[tuple], features: tuple[str, str]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=["episode", "step", *features, "action", "reward", "ending"])


# The pendulum of Lagoudakis and Parr (2003): kilograms, metres, seconds and newtons.
GRAVITY, POLE, CART, LENGTH, TICK, FORCE, NOISE = 9.8, 2.0, 8.0, 0.5, 0.1, 50.0, 10.0
ALLOWED_STEPS, PERTURBATION = 3000, 0.2
PENDULUM_FEATURES, PENDULUM_EPISODES = ("angle", "spin"), 1000


def swing(states: np.ndarray, actions: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """One Euler step."""
    (angle, spin), share = states.T, 1 / (POLE + CART)
    force = FORCE * (actions - 1) + random.uniform(-NOISE, NOISE, len(states))
    pull = GRAVITY * np.sin(angle) - share * POLE * LENGTH * spin**2 * np.sin(2 * angle) / 2
    inertia = 4 * LENGTH / 3 - share * POLE * LENGTH * np.cos(angle) ** 2
    return states + TICK * np.column_stack([spin, (pull - share * np.cos(angle) * force) / inertia])


def sample_pendulum(seed: int) -> pd.DataFrame:
    """Episodes from near upright until the fall, which alone has a reward."""
    random, rows = np.random.default_rng([seed, 0]), []
    states = random.uniform(-PERTURBATION, PERTURBATION, (PENDULUM_EPISODES, 2))
    episodes = np.arange(PENDULUM_EPISODES)
    for step in range(ALLOWED_STEPS):
        actions = random.integers(0, ACTIONS, len(states))
        after = swing(states, actions, random)
        fell = np.abs(after[:, 0]) > np.pi / 2
        rows += zip(episodes, [step] * len(states), *states.T, actions, -1.0 * fell, fell, strict=True)
        states, episodes = after[~fell], episodes[~fell]
        if not len(states):
            break
    return _frame(rows, PENDULUM_FEATURES)


def play_pendulum(act: Act, seed: int, episodes: int) -> tuple[np.ndarray, np.ndarray]:
    random, steps, up = np.random.default_rng([seed, 1]), np.zeros(episodes), np.arange(episodes)
    states = random.uniform(-PERTURBATION, PERTURBATION, (episodes, 2))
    while len(up) and steps.max() < ALLOWED_STEPS:
        states = swing(states, act(states), random)
        stands = np.abs(states[:, 0]) <= np.pi / 2
        states, up = states[stands], up[stands]
        steps[up] += 1
    return steps / ALLOWED_STEPS, steps


CAR, CAR_FEATURES, CAR_EPISODES, CAR_STEPS = "MountainCar-v0", ("position", "velocity"), 3000, 5


def sample_car(seed: int) -> pd.DataFrame:
    """Short episodes from anywhere. From the valley, a random policy all but never reaches the goal."""
    import gymnasium

    random, car, rows = np.random.default_rng([seed, 0]), gymnasium.make(CAR).unwrapped, []
    for episode in range(CAR_EPISODES):
        car.state = state = random.uniform(car.low, (car.goal_position, car.max_speed))
        for step in range(CAR_STEPS):
            after, reward, ended, *_ = car.step(action := int(random.integers(ACTIONS)))
            rows.append((episode, step, *map(float, state), action, reward, ended))
            state = after
            if ended:
                break
    return _frame(rows, CAR_FEATURES)


def play_car(act: Act, seed: int, episodes: int) -> tuple[np.ndarray, np.ndarray]:
    """From Gymnasium's own starts, within its 200 steps."""
    import gymnasium

    cars = {episode: gymnasium.make(CAR) for episode in range(episodes)}
    states = np.array([car.reset(seed=seed * episodes + episode)[0] for episode, car in cars.items()])
    reached, steps = np.zeros((2, episodes))
    while running := list(cars):
        for episode, action in zip(running, act(states[running]), strict=True):
            states[episode], _, reached[episode], out_of_time, _ = cars[episode].step(int(action))
            steps[episode] += 1
            if reached[episode] or out_of_time:
                del cars[episode]
    return reached, steps


TASKS = {
    "MountainCar": Task(CAR_FEATURES, sample_car, play_car),
    "Pendulum": Task(PENDULUM_FEATURES, sample_pendulum, play_pendulum),
}
