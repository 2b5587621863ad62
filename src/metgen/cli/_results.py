"""The names of what a run writes, beside its report."""

COHORT = "cohort.h5ad"
MODEL = "model"
GENERATED = "generated.h5ad"
FOR_R = ("generated.csv", "generated_samples.csv")
