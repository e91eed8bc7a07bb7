"""DAGE: a student and a teacher, with an anchor graph rebuilt in latent space as they train.

Tu, Wang, Yang and Kasabov, "Deep Semi-Supervised Learning via Dynamic Anchor Graph Embedding in
Latent Space" (Neural Networks 146, 2022). The numbers of equations and tables are that paper's. The
names that this package exports are the parts for a training loop of your own; with
`ops.anchor_graph` they are all of the method. To follow a step, start in `trainer`.

docs/methods/dage.md gives the mathematics and the defaults' reasons.
"""

from dagefast.dage.anchors import sample_contexts
from dagefast.dage.losses import consistency_loss, embedding_loss, supervised_loss
from dagefast.dage.optimization import ramp_down, ramp_up, update_teacher

__all__ = [
    "consistency_loss",
    "embedding_loss",
    "ramp_down",
    "ramp_up",
    "sample_contexts",
    "supervised_loss",
    "update_teacher",
]
