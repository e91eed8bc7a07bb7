"""The settings in which our default, the paper's method and its baselines differ.

docs/methods/pg-learn.md gives the reasons. The informed starts' numbers are in `starts`.
"""

from dataclasses import dataclass, replace
from typing import Literal

from dagefast.graph.neighbours import Search


@dataclass(frozen=True)
class Recipe:
    """The settings of one fit."""

    # The search: `population` configurations side by side, for `rounds` rounds.
    sampler: Literal["informed", "random", "grid"]
    population: int
    rounds: int
    first_steps: int  # gradient steps in the first round; each later round doubles them
    max_steps: int  # for one configuration in all
    select_by: Literal["loss", "accuracy"]
    sample_rows: int | None  # the search sees at most this many rows
    k: int | None  # None: searched

    # The descent.
    loss: Literal["ranking", "entropy"]
    normalize: bool  # the ranking loss is on F's rows divided by their sums, and not on F itself
    temperature: float  # multiplies the score gaps in the ranking loss
    optimizer: Literal["adam", "projected"]
    learning_rate: float
    refresh_every: int  # steps between neighbour searches
    folds: int | None  # None: half of each class is spread, and the other half validates

    # The propagation.
    mu: float | None  # None: from the share of rows that have a label
    iterations: int | None  # of the power method; None: solve for the fixed point
    balance: bool  # every label spreads the same mass, and class sizes are evened out
    neighbours: Search = "auto"


DEFAULT = Recipe(
    sampler="informed",
    population=8,
    rounds=3,
    first_steps=2,
    max_steps=8,
    select_by="loss",
    sample_rows=4000,
    k=None,
    loss="ranking",
    normalize=True,
    temperature=8.0,
    optimizer="adam",
    learning_rate=0.18,
    refresh_every=4,
    folds=4,
    mu=None,
    iterations=None,
    balance=True,
)

PAPER = Recipe(
    sampler="random",
    population=8,
    rounds=3,
    first_steps=5,
    max_steps=200,
    select_by="accuracy",
    sample_rows=None,
    k=None,
    loss="ranking",
    normalize=False,
    temperature=1.0,
    optimizer="projected",
    learning_rate=0.25,
    refresh_every=1,
    folds=None,
    mu=0.99,
    iterations=50,
    balance=False,
)

# The authors' scripts, from which the published figures come, depart from the slides in this.
AUTHORS = replace(PAPER, normalize=True)

# The slides' baselines. MinEnt and Rand_d take about as long as PAPER.
MINENT = replace(AUTHORS, loss="entropy")
RAND_D = replace(AUTHORS, population=400, rounds=1, first_steps=0, max_steps=0)
GRID = replace(RAND_D, sampler="grid", population=200)

RECIPES = {
    "default": DEFAULT,
    "paper": PAPER,
    "authors": AUTHORS,
    "grid": GRID,
    "rand_d": RAND_D,
    "minent": MINENT,
}
