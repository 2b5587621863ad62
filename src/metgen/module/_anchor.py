"""The anchor: a primary tumour, drifted and diluted by host tissue."""

import torch
from torch import Tensor, nn

N_QUANTILES = 32
# Dense near 1, where a trace of liver still shows in its markers
_PURITIES = torch.linspace(9.5, -3, 64).sigmoid()


def dilute(tumour: Tensor, host: Tensor, purity: Tensor) -> Tensor:
    """Mix log2(x + 1) profiles in linear space, with a share of `purity` from the tumour."""
    return (tumour.exp2() * purity).addcmul_(host.exp2(), 1 - purity).log2_()


def fit_purity(x: Tensor, tumour: Tensor, host: Tensor) -> Tensor:
    """For each row of `x`, the purity at which one `tumour` profile diluted by one `host` profile comes closest."""
    return _PURITIES[torch.cdist(x - tumour, dilute(tumour, host, _PURITIES[:, None]) - tumour).argmin(1)]


def by_subtype(table: Tensor, cancer: Tensor, tissue: Tensor) -> Tensor:
    """`table[cancer, tissue]`, several times faster."""
    return table.flatten(0, 1).index_select(0, cancer * table.shape[1] + tissue)


class Anchor(nn.Module):
    """What the default recipe estimates in closed form.

    The last row and column of `shift` stand for a muted cancer type and a muted tissue.

    Parameters
    ----------
    n_genes, n_cancers, n_tissues, n_batches
        The cohort's sizes.
    """

    heritability: Tensor  # share of its own deviation that a tumour keeps, by cancer type and gene
    pull: Tensor  # the rest of it: (1 - heritability) times the cancer type's mean
    purity: Tensor  # quantiles
    shift: Tensor  # mean change from anchor to metastasis
    batch_effect: Tensor

    def __init__(self, n_genes: int, n_cancers: int, n_tissues: int, n_batches: int) -> None:
        super().__init__()
        self.register_buffer("heritability", torch.ones(n_cancers, n_genes))
        self.register_buffer("pull", torch.zeros(n_cancers, n_genes))
        self.register_buffer("purity", torch.ones(n_cancers, n_tissues, N_QUANTILES))
        self.register_buffer("shift", torch.zeros(n_cancers + 1, n_tissues + 1, n_genes))
        self.register_buffer("batch_effect", torch.zeros(n_batches, n_genes))

    def forward(self, primary: Tensor, normal: Tensor, cancer: Tensor, purity: Tensor) -> Tensor:
        """The anchor of each row."""
        tumour = self.pull.index_select(0, cancer).addcmul_(primary, self.heritability.index_select(0, cancer))
        return dilute(tumour, normal, purity[:, None])

    def purity_at(self, cancer: Tensor, tissue: Tensor, level: Tensor) -> Tensor:
        """The purity at each row's quantile `level`, in [0, 1)."""
        position = level * (N_QUANTILES - 1)
        below = position.long().clamp_max(N_QUANTILES - 2)
        return self.purity[cancer, tissue, below].lerp(self.purity[cancer, tissue, below + 1], position - below)
