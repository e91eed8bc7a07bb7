"""What each of AutoLabeler's base learners, and the rule for their prior weights, adds."""

from unittest.mock import patch

from bench.measure import labeler, score
from bench.runner import Measures, Run, grid
from bench.tables import Table
from bench.tasks import SHAPES, SLIDES, Task, corpus


def without_each(task: Task, seed: int) -> Measures:
    """Return the accuracy that is gained without each part, beside a fit that learns no graph."""
    from dagefast.auto import fit, learners, problem

    drawn, model = task.draw(seed), labeler(seed, time_limit=1e-9)

    def accuracy() -> float:
        return score(drawn, model.update(drawn.y).transduction_)["accuracy"]

    model.fit(drawn.x, drawn.y)
    whole, others = accuracy(), {}
    for left_out in (each for each in learners.LEARNERS if each.round is problem.Round.FIRST):
        name = f"`{left_out.fit.__module__.rpartition('.')[2]}.{left_out.fit.__name__}`"
        rest = [each for each in learners.LEARNERS if each is not left_out]
        with patch.object(learners, "LEARNERS", rest):
            others[f"without {name}"] = accuracy()
    with patch.object(fit, "with_unsupervised_priors", lambda scores, graph: scores):
        others["without the priors from labelings"] = accuracy()
    model.set_params(time_limit=None)
    others["with `learned_graph.search`"] = accuracy()
    return {name: value - whole for name, value in others.items() if "class_names" not in name}


def ablation_table(run: Run) -> Table:
    """Average by kind, with texts, cells, series and images as one, and likewise the shapes."""
    tasks = [task for task in (*corpus(), *SHAPES, *SLIDES) if task.kind != "graphs"]
    cases = grid(task=run.tasks(tasks), seed=run.seeds(2))
    runs = run.cases(without_each, cases, compare=False)
    merged = {"^(texts|cells|series|images)$": "other kinds", "^shapes.*": "shapes"}
    kinds = runs.kind.replace(merged, regex=True)
    means = runs.filter(regex="^with").groupby(kinds, sort=False).mean().T
    rows = [[name, *map("{:+.2f}".format, own)] for name, own in means.iterrows()]
    return Table(["fit", *means.columns], rows)


TABLES = {"ablation": ablation_table}
