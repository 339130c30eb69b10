"""Train PyTorch models in Jupyter, look inside any batch, and carry on when training breaks."""

from typing import TYPE_CHECKING

from .utils import lazy
from .utils.version import __version__ as __version__

if TYPE_CHECKING:
    from . import callbacks as callbacks
    from . import demo as demo
    from . import detection as detection
    from . import loggers as loggers
    from . import sequence as sequence
    from .checking import check as check
    from .data.stages import Context as Context
    from .environment.doctor import doctor as doctor
    from .inspecting.reader_debugger import reader as reader
    from .inspecting.shape_inspector import shapes as shapes
    from .logs.explanation import explain as explain
    from .models import load_model as load_model
    from .session.compare import compare as compare
    from .session.hooks import Hook as Hook
    from .session.saved_run import open_run as open_run
    from .store.folder import RunFolderError as RunFolderError
    from .task import schedules as schedules
    from .task.loss import log as log
    from .task.options import Checkpoints as Checkpoints
    from .task.options import Evaluation as Evaluation
    from .task.options import Recipe as Recipe
    from .task.options import Updates as Updates
    from .task.task import Task as Task
    from .training.run import Run as Run
    from .utils.display import set_view as set_view
    from .utils.fault import Fault as Fault
    from .utils.fault import TrainingError as TrainingError
    from .utils.messages import BatchscopeWarning as BatchscopeWarning
    from .watching.watch import watch as watch

__all__, __getattr__, __dir__ = lazy.exports(__name__)
