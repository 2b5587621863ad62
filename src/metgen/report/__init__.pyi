from .tables import write_samples as write_samples
from .write import write_report as write_report
