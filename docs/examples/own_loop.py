"""DAGE as a plain PyTorch loop. It ends with the same teacher as `DAGE.fit`, and checks that."""

import copy

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

from dagefast import DAGE, dage, ops

STEPS = 300
BATCH = 100
LABELED = 20  # rows of each batch
ANCHORS = 200
SEED = 0


class TwoBranches(nn.Module):
    """The paper's Figure 1. It returns the features f, the embedding g and the logits."""

    def __init__(self, backbone: nn.Module, width: int, classes: int) -> None:
        super().__init__()
        self.backbone = copy.deepcopy(backbone)
        self.g = nn.Linear(width, 20)
        self.h = nn.Linear(20, 128)
        self.classifier = nn.Linear(width + 128, classes)
        self.contexts = nn.Parameter(torch.empty(ANCHORS, 20).uniform_(-(20**-0.5), 20**-0.5))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        f = self.backbone(x)
        g = self.g(f)
        return f, g, self.classifier(torch.cat([f, self.h(g)], dim=1))


def train(x: Tensor, y: Tensor, backbone: nn.Module, seed: int) -> nn.Module:
    """Return the teacher. In `y`, -1 marks a row without a label."""
    torch.manual_seed(seed)
    student = TwoBranches(backbone, width=64, classes=10)
    teacher = copy.deepcopy(student)
    optimizer = torch.optim.SGD(student.parameters(), lr=0.1, momentum=0.5)
    anchors = torch.randperm(len(x))[:ANCHORS]
    labeled = (y >= 0).nonzero()[:, 0]
    queue = anchors[:0]  # what is left of this epoch
    ramp_steps = STEPS * 4000 / 30_000  # the same fraction of the run as in the paper

    for step in range(STEPS):
        if len(queue) < BATCH - LABELED:
            queue = torch.cat([queue, torch.randperm(len(x))])
        ids = torch.cat(
            [labeled[torch.randint(len(labeled), (LABELED,))], queue[: BATCH - LABELED]]
        )
        queue = queue[BATCH - LABELED :]

        student_features, embeddings, logits = student(x[ids])
        with torch.no_grad():
            features, _, teacher_logits = teacher(x[ids])
            anchor_features, _, anchor_logits = teacher.eval()(x[anchors])
            teacher.train()
        # Equation 6 and Algorithm 1.
        contexts, signs = dage.sample_contexts(
            ops.anchor_graph(features, anchor_features, s=5, o=50),
            y[ids].where(y[ids] >= 0, teacher_logits.argmax(1)),
            y[anchors].where(y[anchors] >= 0, anchor_logits.argmax(1)),
            seed=seed,
            step=step,
        )
        # Equation 8, with the losses of equations 4 and 5.
        loss = dage.supervised_loss(logits, y[ids]) + dage.ramp_up(step, ramp_steps) * (
            0.5 * dage.embedding_loss(embeddings, student.contexts, contexts, signs)
            + 8 * nn.functional.mse_loss(student_features, features)
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        # Equations 9 and 3.
        alpha = min(0.99 if step < ramp_steps else 0.999, step / (step + 1))
        dage.update_teacher(student, teacher, alpha, decay=5e-5)
    return teacher.eval()


pixels, truth = load_digits(return_X_y=True)
x = torch.tensor(pixels / 4 - 1).float()
y = torch.tensor(truth)
y[100:] = -1
torch.manual_seed(0)
backbone = nn.Sequential(nn.Dropout(0.2), nn.Linear(64, 64), nn.Tanh())

settings = {"steps": STEPS, "embedding_weight": 0.5, "consistency_weight": 8, "scale": "none"}
fitted = DAGE("paper", backbone=backbone, random_state=SEED, **settings).fit(x, y)
proba = train(x, y, backbone, fitted.seed_)(x)[2].softmax(1).detach().numpy()

print(f"Accuracy of the loop: {np.mean(proba.argmax(1)[100:] == truth[100:]):.1%}")
np.testing.assert_allclose(proba, fitted.predict_proba(x), atol=0.01)
print("It matches DAGE.fit.")
