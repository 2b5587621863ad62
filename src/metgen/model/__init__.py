"""The models: AnnData in, AnnData out."""

from metgen.model._metgen import MetGen
from metgen.model._metvae import MetVAE

__all__ = ["MetGen", "MetVAE"]
