"""Train PyTorch models in Jupyter, look inside any batch, and carry on when training breaks."""

from typing import TYPE_CHECKING

from . import lazy

if TYPE_CHECKING:
    from . import callbacks as callbacks
    from . import demo as demo
    from . import detection as detection
    from . import sequence as sequence
    from .diagnosis.fault import Fault as Fault
    from .diagnosis.fault import TrainingError as TrainingError
    from .display import set_view as set_view
    from .environment.examination import doctor as doctor
    from .inspecting.trace import shapes as shapes
    from .logs.explanation import explain as explain
    from .models import load_model as load_model
    from .notices import BatchscopeWarning as BatchscopeWarning
    from .reading.stages import Context as Context
    from .store.folder import RunFolderError as RunFolderError
    from .training import schedules as schedules
    from .training.comparison import compare as compare
    from .training.losses import log as log
    from .training.options import Checkpoints as Checkpoints
    from .training.options import Evaluation as Evaluation
    from .training.options import Recipe as Recipe
    from .training.options import Updates as Updates
    from .training.run import Run as Run
    from .training.saved import open_run as open_run
    from .training.standalone import check as check
    from .training.standalone import reader as reader
    from .training.task import Task as Task
    from .watching.watch import watch as watch

_HOMES = {
    "BatchscopeWarning": ".notices",
    "Checkpoints": ".training.options",
    "Context": ".reading.stages",
    "Evaluation": ".training.options",
    "Fault": ".diagnosis.fault",
    "Recipe": ".training.options",
    "Run": ".training.run",
    "RunFolderError": ".store.folder",
    "Task": ".training.task",
    "TrainingError": ".diagnosis.fault",
    "Updates": ".training.options",
    "callbacks": ".callbacks",
    "check": ".training.standalone",
    "compare": ".training.comparison",
    "demo": ".demo",
    "detection": ".detection",
    "doctor": ".environment.examination",
    "explain": ".logs.explanation",
    "load_model": ".models",
    "log": ".training.losses",
    "open_run": ".training.saved",
    "reader": ".training.standalone",
    "schedules": ".training.schedules",
    "sequence": ".sequence",
    "set_view": ".display",
    "shapes": ".inspecting.trace",
    "watch": ".watching.watch",
}

__version__ = "0.1.0"
__all__ = list(_HOMES)
__getattr__, __dir__ = lazy.exports(__name__, _HOMES)
