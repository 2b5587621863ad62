"""The networks. They see tensors only."""

from metgen.module._anchor import Anchor, dilute, fit_purity
from metgen.module._anchored import AnchoredModule
from metgen.module._generator import Intervention, MetGenModule
from metgen.module._losses import contrastive_loss, energy_score
from metgen.module._vae import MetVAEModule, SubspaceVAEModule

__all__ = [
    "Anchor",
    "AnchoredModule",
    "Intervention",
    "MetGenModule",
    "MetVAEModule",
    "SubspaceVAEModule",
    "contrastive_loss",
    "dilute",
    "energy_score",
    "fit_purity",
]
