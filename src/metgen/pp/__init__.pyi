from ._assemble import assemble as assemble
from ._scale import rescale as rescale
from ._select import select_genes as select_genes
