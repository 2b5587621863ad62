"""MetGen as published: a shared encoder and a mixer, trained against a frozen MetVAE."""

from dataclasses import dataclass
from typing import Literal, Self

import torch
from scvi import REGISTRY_KEYS
from scvi.module.base import BaseModuleClass, LossOutput
from torch import Tensor

from metgen.module._layers import Mixer, SourceEncoder
from metgen.module._losses import contrastive_loss
from metgen.module._vae import MetVAEModule

Tensors = dict[str, Tensor]
Mute = Literal["cancer", "tissue", "anchor", "correction"]
MuteIn = Literal["both", "anchor", "correction"]


@dataclass(frozen=True)
class Intervention:
    """What to leave out while generating; see :meth:`metgen.MetGen.generate`."""

    mute: Mute | None = None
    mute_in: MuteIn = "both"
    mask: tuple[int, ...] = ()

    def mutes(self, source: str, part: str) -> bool:
        """Whether `source` is kept from `part`."""
        return self.mute == source and self.mute_in in ("both", part)

    def masked(self, z: Tensor) -> Tensor:
        """The codes with the masked components at zero."""
        return z.index_fill(1, torch.tensor(self.mask, dtype=torch.long, device=z.device), 0)

    def __str__(self) -> str:
        muted = [f"mute {self.mute}" + (f" in {self.mute_in}" * (self.mute_in != "both"))] * (self.mute is not None)
        masked = ["mask " + ",".join(map(str, self.mask))] * bool(self.mask)
        return "; ".join(muted + masked) or "none"


class MetGenModule(BaseModuleClass):
    """The generator of the paper's section 3.3.

    A batch holds each source once, in `X`. `primary` and `normal` index it, as subtypes × pairs.
    Every pair meets all real `codes`: `same` marks its own subtype's, and `share` is how often a triplet has each.

    Parameters
    ----------
    vae
        Gives the code space. It is saved with the generator, and not trained with it.
    n_genes
        Number of genes.
    margin
        Distance to which codes of other subtypes are pushed.
    squared_hinge
        Square the push, as the authors' settings do; equation 4 does not.
    dropout_rate
        Of the encoder and the mixer.
    penalty
        L1 and L2 penalty on the encoder's kernels. The mixer's get a tenth of it.
    """

    n_heads = 1

    def __init__(
        self,
        vae: MetVAEModule,
        n_genes: int,
        margin: float = 5.0,
        squared_hinge: bool = False,
        dropout_rate: float = 0.25,
        penalty: float = 0.01,
    ) -> None:
        super().__init__()
        self.vae, self.margin, self.squared_hinge, self.penalty = vae, margin, squared_hinge, penalty
        self.n_genes = n_genes
        self.encoder = SourceEncoder(n_genes, dropout_rate)
        self.mixer = Mixer(self.n_heads * vae.n_latent, dropout_rate)

    def train(self, mode: bool = True) -> Self:
        """Set the mode of all but the VAE, which stays in evaluation mode."""
        super().train(mode)
        self.vae.eval()
        return self

    def encode_sources(self, x: Tensor) -> Tensor:
        """The codes of many sources, a few at a time so that the wide first layer stays in the cache."""
        return torch.cat([self.encoder(part) for part in x.split(32)])

    def _get_inference_input(self, tensors: Tensors) -> Tensors:
        return {"x": tensors[REGISTRY_KEYS.X_KEY]}

    def _get_generative_input(self, tensors: Tensors, inference_outputs: Tensors) -> Tensors:
        codes = inference_outputs["source_code"]
        # index_select, unlike indexing, has a reproducible gradient on several threads
        return {
            "cancer_code": codes.index_select(0, tensors["primary"].flatten()),
            "tissue_code": codes.index_select(0, tensors["normal"].flatten()),
        }

    def inference(self, x: Tensor) -> Tensors:
        """Equation 2: the `source_code` of each primary or normal."""
        return {"source_code": self.encoder(x)}

    def generative(self, cancer_code: Tensor, tissue_code: Tensor) -> Tensors:
        """Equation 3: the `mixed` output of each pair."""
        return {"mixed": self.mixer(cancer_code, tissue_code)}

    def loss(self, tensors: Tensors, inference_outputs: Tensors, generative_outputs: Tensors) -> LossOutput:
        """The mean of equation 4 over triplets, plus the penalties."""
        z = generative_outputs["mixed"]
        distance = torch.cdist(z, tensors["codes"]).view(*tensors["primary"].shape, -1)
        each = contrastive_loss(
            distance, tensors["same"][:, None], margin=self.margin, squared_hinge=self.squared_hinge
        )
        contrastive = (each.mean(1) * tensors["share"]).sum(1).mean()
        encoder, mixer = (sum((k.abs() + k.square()).sum() for k in net.kernels) for net in (self.encoder, self.mixer))
        loss = contrastive + self.penalty * (encoder + mixer / 10)
        return LossOutput(loss=loss, n_obs_minibatch=len(z), extra_metrics={"contrastive_loss": contrastive})

    def _mix(self, tensors: Tensors, intervention: Intervention) -> Tensor:
        cancer, tissue = (
            tensors[f"{s}_code"] * (not intervention.mutes(s, "correction")) for s in ("cancer", "tissue")
        )
        return self.mixer(cancer, tissue)

    def sample(self, tensors: Tensors, intervention: Intervention) -> tuple[Tensor, Tensor]:
        """The log2 expression and the code of each row's `cancer_code` and `tissue_code`."""
        z = intervention.masked(self._mix(tensors, intervention))
        return self.vae.decode(z), z
