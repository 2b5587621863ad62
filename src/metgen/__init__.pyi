from . import datasets as datasets
from . import io as io
from . import pl as pl
from . import pp as pp
from . import report as report
from . import tl as tl
from .model import MetGen as MetGen
from .model import MetVAE as MetVAE
