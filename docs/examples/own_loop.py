"""DAGE as a plain PyTorch loop. It ends with the same teacher as `DAGE.fit`, and checks that."""

import copy

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

from dagefast import DAGE, dage, ops

STEPS, BATCH, LABELED, ANCHORS, SEED = 300, 100, 20, 200, 0


class TwoBranches(nn.Module):
    def __init__(self, backbone: nn.Module, width: int, classes: int) -> None:
        super().__init__()
        self.backbone = copy.deepcopy(backbone)
        self.g, self.h = nn.Linear(width, 20), nn.Linear(20, 128)
        self.classifier = nn.Linear(width + 128, classes)
        self.contexts = nn.Parameter(torch.empty(ANCHORS, 20).uniform_(-(20**-0.5), 20**-0.5))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        f = self.backbone(x)
        g = self.g(f)
        return f, g, self.classifier(torch.cat([f, self.h(g)], dim=1))


def train(x: Tensor, y: Tensor, backbone: nn.Module, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    student = TwoBranches(backbone, width=64, classes=10)
    teacher = copy.deepcopy(student)
    optimizer = torch.optim.SGD(student.parameters(), lr=0.1, momentum=0.5)
    anchors, labeled = torch.randperm(len(x))[:ANCHORS], (y >= 0).nonzero()[:, 0]
    queue, ramp_steps = anchors[:0], STEPS * 4000 / 30_000

    for step in range(STEPS):
        if len(queue) < BATCH - LABELED:
            queue = torch.cat([queue, torch.randperm(len(x))])
        ids = torch.cat(
            [labeled[torch.randint(len(labeled), (LABELED,))], queue[: BATCH - LABELED]]
        )
        queue = queue[BATCH - LABELED :]

        _, embeddings, logits = student(x[ids])
        with torch.no_grad():
            features, _, targets = teacher(x[ids])
            anchor_features, _, anchor_logits = teacher.eval()(x[anchors])
            teacher.train()
        contexts, signs = dage.sample_contexts(
            ops.anchor_graph(features, anchor_features, s=5, o=50),
            y[ids].where(y[ids] >= 0, targets.argmax(1)),
            y[anchors].where(y[anchors] >= 0, anchor_logits.argmax(1)),
            seed=seed,
            step=step,
        )
        loss = dage.supervised_loss(logits, y[ids]) + dage.ramp_up(step, ramp_steps) * (
            0.5 * dage.embedding_loss(embeddings, student.contexts, contexts, signs)
            + 8 * dage.consistency_loss(logits, targets)
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        alpha = min(0.99 if step < ramp_steps else 0.999, step / (step + 1))
        dage.update_teacher(student, teacher, alpha, decay=5e-5)
    return teacher.eval()


pixels, truth = load_digits(return_X_y=True)
x, y = torch.tensor(pixels / 4 - 1).float(), torch.tensor(truth)
y[100:] = -1
torch.manual_seed(0)
backbone = nn.Sequential(nn.Dropout(0.2), nn.Linear(64, 64), nn.Tanh())

settings = {"steps": STEPS, "embedding_weight": 0.5, "consistency_weight": 8, "scale": "none"}
fitted = DAGE("paper", backbone=backbone, random_state=SEED, **settings).fit(x, y)
shares = train(x, y, backbone, fitted.seed_)(x)[2].softmax(1).detach().numpy()

print(f"Accuracy of the loop: {np.mean(shares.argmax(1)[100:] == truth[100:]):.1%}")
np.testing.assert_allclose(shares, fitted.predict_proba(x), atol=0.01)
print("It matches DAGE.fit.")
