"""The vocabulary of a cohort's `obs`."""

import pandas as pd

ROLES = ("primary", "normal", "metastasis")
GENERATED = "generated"


def subtype_name(cancer_type: object, tissue: object) -> str:
    """The name of a cancer type at a site."""
    return f"{cancer_type} in {tissue}"


def subtypes(obs: pd.DataFrame) -> pd.Categorical:
    """The subtype of each real or generated metastasis, missing on other samples."""
    named = obs["role"].isin(["metastasis", GENERATED]) & obs["cancer_type"].notna() & obs["tissue"].notna()
    names = map(subtype_name, obs["cancer_type"], obs["tissue"])
    return pd.Categorical([name if keep else None for name, keep in zip(names, named, strict=True)])


def patients(obs: pd.DataFrame, key: str | None = "patient") -> pd.Series:
    """Each sample's patient as text; a sample without one is its own patient."""
    own = obs.index.to_series().astype(object)
    return obs[key].astype(str).astype(object).where(obs[key].notna(), own) if key in obs else own
