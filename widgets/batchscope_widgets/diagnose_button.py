"""What the dashboard's Diagnose button does: `run.diagnose()`, with its progress and a way to stop it."""

from collections.abc import Callable
from functools import partial

from batchscope.session.base_run import BaseRun
from batchscope.utils.messages import error_text

from .assets import Json
from .main_thread import callbacks, interrupt_calls
from .progress_bars import redirect_progress


class DiagnoseButton:
    """Diagnoses a run on the main thread, and keeps the report until it is closed.

    `poll` is called now and then during a diagnosis, to show `state` and to take in a press of Stop.
    """

    def __init__(self, run: BaseRun) -> None:
        self._run = run
        self._progress = self._note = ""
        self._report: Json | None = None
        self._should_stop = False

    @property
    def state(self) -> Json:
        return {"progress": self._progress, "note": self._note, "report": self._report}

    def diagnose(self, poll: Callable[[], None]) -> None:
        from .payloads import report_payload  # it imports torch, which a saved run's dashboard does without

        self.close()
        if doing := self._run.progress.doing:  # the model may be in the middle of a replay
            self._note = f"The run is {doing}. Press Diagnose again after that."
            return
        self._progress, self._should_stop = "Diagnosing…", False
        try:
            with (
                callbacks.model_in_use(),
                interrupt_calls(self.stop),
                redirect_progress(partial(self._follow, poll)),
            ):
                poll()
                self._report = report_payload(self._run.diagnose())
        except KeyboardInterrupt:
            self._note = "The diagnosis was stopped. The run is as it was."
        except Exception as error:  # shown in the widget: raising could stop the training that waits for this
            self._note = error_text(error)
        finally:
            self._progress = ""

    def stop(self) -> None:
        self._should_stop = True

    def clear_note(self) -> None:
        self._note = ""

    def close(self) -> None:
        self._report, self._note = None, ""

    def _follow(self, poll: Callable[[], None], progress: str) -> None:
        self._progress = progress
        poll()
        if self._should_stop:
            raise KeyboardInterrupt
