from ._differential import differential as differential
from ._pathways import score_pathways as score_pathways
