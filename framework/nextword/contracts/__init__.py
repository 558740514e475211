"""The base classes that plugins implement. `nextword.testing` checks a plugin against their rules."""

from nextword.contracts.adapter import Adapter
from nextword.contracts.backbone import Backbone, Output, Prediction
from nextword.contracts.encoder import Encoder
from nextword.contracts.importer import Imported, Importer
from nextword.contracts.lexicon import Lexicon
from nextword.contracts.probe import Chart, Findings, Probe
from nextword.contracts.regularizer import Regularizer
from nextword.contracts.state import State, map_state

__all__ = [
    "Adapter",
    "Backbone",
    "Chart",
    "Encoder",
    "Findings",
    "Imported",
    "Importer",
    "Lexicon",
    "Output",
    "Prediction",
    "Probe",
    "Regularizer",
    "State",
    "map_state",
]
