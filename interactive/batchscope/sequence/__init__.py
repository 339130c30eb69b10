"""`bs.sequence`: texts, chats and time series, and the built-in tasks on them."""

from typing import TYPE_CHECKING

from ..utils import lazy

if TYPE_CHECKING:
    from ..utils.errors import DatasetError as DatasetError
    from .builders import classifier as classifier
    from .builders import tagger as tagger
    from .data import dataset as dataset
    from .data import load as load
    from .examples import Example as Example
    from .forecasting.series import series as series
    from .forecasting.task import forecaster as forecaster
    from .language.corpus import corpus as corpus
    from .language.task import language_model as language_model
    from .translation.task import seq2seq as seq2seq

__all__, __getattr__, __dir__ = lazy.exports(__name__)
