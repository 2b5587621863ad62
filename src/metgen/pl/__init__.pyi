from ._pathways import pathway_bars as pathway_bars
from ._pathways import pathway_heatmap as pathway_heatmap
from ._pathways import volcano as volcano
