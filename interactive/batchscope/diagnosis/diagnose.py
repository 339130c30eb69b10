"""Diagnoses an incident: reproduces it, rules out what is no sample's doing, bisects, and explains."""

from collections import Counter
from dataclasses import replace
from itertools import cycle, islice

from ..data.reader import COLLATE
from ..replay.replay import Replay
from ..utils.errors import is_out_of_memory, logger
from ..utils.messages import error_text, shape_text
from ..utils.source_lines import users_frame
from ..values.fields import fields_of
from .bisect import SearchResult, search
from .explain import index_errors, out_of_memory
from .explain.backward import BackwardExplainer, is_graph_error
from .explain.divergence import Divergence, Past
from .explain.non_finite import explain_nan_before_error, explain_non_finite
from .explain.pipeline import PipelineExplainer
from .explain.sample import SampleExplainer
from .explain.shapes import explain_lost_batch_axis, explain_op
from .explain.survey import Survey
from .incident import Incident
from .records import Diagnosis
from .trial import Attempt, Deadline, DeadlineExceeded, Trial
from .wording import Action, Advice, Cause, Evidence


def diagnose(replay: Replay, incident: Incident, deadline: Deadline, past: Past | None = None) -> Diagnosis:
    """Looks for the incident's cause. The diagnosis has the original error, even if the search fails."""
    diagnosis = Diagnosis.of(incident)
    try:
        _Diagnoser(replay, incident, diagnosis, past).run(deadline)
    except DeadlineExceeded:
        diagnosis.add(Evidence.SEARCH_TIMED_OUT(seconds=deadline.seconds))
    except KeyboardInterrupt:
        diagnosis.add(Evidence.SEARCH_INTERRUPTED())
    except Exception as error:
        if users_frame(error) is None:
            logger.exception("batchscope has a bug: it failed while looking for the cause of a fault.")
        diagnosis.add(Evidence.SEARCH_FAILED(error=error_text(error)))
    return diagnosis


class _Diagnoser:
    """Fills in the diagnosis of one incident."""

    def __init__(self, replay: Replay, incident: Incident, diagnosis: Diagnosis, past: Past | None) -> None:
        self._replay, self._incident, self._diagnosis, self._past = replay, incident, diagnosis, past

    def run(self, deadline: Deadline) -> None:
        incident, diagnosis, spec = self._incident, self._diagnosis, self._incident.spec
        if spec is None:
            diagnosis.add_line_of(incident.error)
            return
        reader = self._replay.reader(incident.split)
        diagnosis.suspects = tuple(map(reader.sample_ref, spec.indices))
        owners = spec.owners or [None] * len(spec.parts)
        parts = [part for part, owner in enumerate(owners) if incident.rank in (None, owner) or owner is None]
        trials = [Trial(self._replay, reader, spec, deadline, part) for part in parts]
        if is_out_of_memory(incident.error) and incident.kind != "reader":
            out_of_memory.free_activations(incident.error)
            out_of_memory.explain_memory(trials[0], diagnosis)
            return
        if is_graph_error(incident.error) and self._blame_graph(trials[0]):
            return
        failures = [(trial, attempt) for trial in trials if (attempt := trial.attempt(trial.slots)).failed]
        if not failures:
            diagnosis.add_line_of(incident.error)
            diagnosis.add(Evidence.NOT_REPRODUCED())
        elif not self._blame_precision(*failures[0]):
            self._blame(failures)

    def _blame(self, failures: list[tuple[Trial, Attempt]]) -> None:
        """Blames the weights if they have diverged, or else samples, or else the batch as a whole."""
        (trial, failed), diagnosis = failures[0], self._diagnosis
        divergence = self._divergence(trial, failed)
        if divergence and (divergence.loss_blew_up or divergence.weights_blew_up):
            divergence.explain(diagnosis)
            return
        results = [SearchResult() for _ in failures]
        try:
            for (each, attempt), result in zip(failures, results, strict=True):
                search(each, attempt, result)
        finally:
            culprits = dict.fromkeys(index for result in results for index in result.culprits)
            diagnosis.samples = tuple(map(trial.sample_ref, culprits))
            diagnosis.suspects = () if culprits else diagnosis.suspects
        for (each, attempt), result in zip(failures, results, strict=True):
            if result.culprits:
                self._explain_samples(each, attempt, result)
                if divergence:
                    diagnosis.add(Evidence.WEIGHTS_IN_DOUBT(step=divergence.checkpoint))
                return
        if divergence:
            divergence.explain(diagnosis)
        else:
            self._explain_batch(trial, failed, results[0])

    def _blame_graph(self, trial: Trial) -> bool:
        """Explains an error of the backward pass, which is no sample's doing, and tells whether it has."""
        explainer = BackwardExplainer(self._replay.task)
        with explainer.log:
            error = trial.attempt(trial.slots).error
        if not is_graph_error(
            error
        ):  # it takes the step's own graph, of which the nodes' numbers are unknown
            error, explainer.first_node = self._incident.error, 0
        return error is not None and explainer.explain(error, self._diagnosis)

    def _blame_precision(self, trial: Trial, failed: Attempt) -> bool:
        """Blames half precision if the batch passes in fp32, and tells whether it has."""
        hardware, diagnosis = self._replay.hardware, self._diagnosis
        if failed.stage or hardware.precision == "fp32":
            return False
        if trial.with_replay(hardware=replace(hardware, precision="fp32")).fails(trial.slots):
            return False
        if (divergence := self._divergence(trial, failed)) and divergence.loss_blew_up:
            return False  # half precision merely overflows first
        op, _ = self._explain_failure(trial, failed)
        diagnosis.evidence.insert(0, diagnosis.cause)
        diagnosis.kind, diagnosis.suspects = "precision", ()
        diagnosis.cause = Cause.PRECISION(
            op=op, raises=failed.error is not None, precision=hardware.precision
        )
        diagnosis.add(Evidence.PRECISION_AT_FAULT(), Action.SET_FP32())
        return True

    def _divergence(self, trial: Trial, failed: Attempt) -> Divergence | None:
        """Returns the evidence of divergence, if the batch passes with an earlier checkpoint's weights."""
        if self._past is None or failed.stage or self._incident.split != "train":
            return None
        divergence = Divergence(trial, self._past)
        plausible = failed.error is None or divergence.loss_blew_up
        return divergence if plausible and divergence.passes_at_a_checkpoint() else None

    def _explain_samples(self, trial: Trial, whole: Attempt, found: SearchResult) -> None:
        diagnosis, slot = self._diagnosis, found.slots[0]
        # Without the other culprits, whose faults may be of another kind.
        others = [each for each in trial.slots if each not in found.slots]
        fillers = [each for each in found.passing_batch if each not in others] or found.known_good
        failed = trial.attempt(sorted([slot, *others]) + list(islice(cycle(fillers), len(found.slots) - 1)))
        if not failed.failed:  # it depends on the other samples, as padding does
            failed = whole
        culprit = slot[0], found.culprits[0]
        explainer = SampleExplainer(trial, culprit, found, diagnosis)
        if found.culprits[0] != slot[1]:
            diagnosis.add(Evidence.DRAWN_INTO(sample=trial.sample_ref(slot[1])))
        op, bad_index = self._explain_failure(trial, failed)
        if (last := explainer.stages[-1]).error is not None:
            op = diagnosis.stage = last.name  # the transform inside, where the stage is a `Compose`
        explainer.explain(op, bad_index, keep_cause=failed.error is None)
        survey = Survey(trial, failed, found.passing_batch or found.known_good)
        PipelineExplainer(survey, op, bad_index, diagnosis).beyond_sample(culprit, explainer)
        if found.rest_passes and others and not diagnosis.blames_pipeline:
            diagnosis.add(Evidence.REST_PASSES(rest=len(others), culprits=len(found.culprits)))

    def _explain_batch(self, trial: Trial, failed: Attempt, found: SearchResult) -> None:
        diagnosis, count = self._diagnosis, len(trial.slots)
        if found.fails_at_its_size and self._has_trained_on(count):
            found = SearchResult()
        op, bad_index = self._explain_failure(trial, failed)
        if found.fails_at_its_size:
            diagnosis.kind, diagnosis.suspects = "batch_size", ()
            diagnosis.cause, diagnosis.least_batch = Cause.BATCH_SIZE(op=op, count=count), found.least_size
            if count == 1 and not failed.stage and (part := failed.rebuilt.part):
                explain_lost_batch_axis(trial.trace(part).rows, diagnosis)
            if found.least_size:
                diagnosis.add(Action.SET_LEAST_BATCH(size=found.least_size))
        elif found.known_good:
            diagnosis.add(Evidence.EACH_PASSES())
            twice = [
                index for index, times in Counter(index for _, index in trial.slots).items() if times > 1
            ]
            diagnosis.add(*(Evidence.REPEATED_SAMPLE(sample=trial.sample_ref(index)) for index in twice[:3]))
        else:
            diagnosis.suspects = ()
            diagnosis.add(Evidence.OTHERS_FAIL_TOO())
        if bad_index:
            diagnosis.add(bad_index.evidence)
        if not found.fails_at_its_size:
            if failed.stage:
                self._explain_stage(trial, failed)
            survey = Survey(trial, failed, found.known_good)
            PipelineExplainer(survey, op, bad_index, diagnosis).without_culprit(self._good_step(trial))

    def _has_trained_on(self, count: int) -> bool:
        """Tells whether the step before took that many samples in one pass."""
        step = self._incident.step if self._incident.split == "train" else None
        return bool(step and count in map(len, self._replay.spec(step - 1).parts))

    def _explain_stage(self, trial: Trial, failed: Attempt) -> None:
        diagnosis = self._diagnosis
        if failed.rebuilt.read_errors:
            diagnosis.stage = trial.stages_of(trial.slots[0])[-1].name
        diagnosis.cause = Cause.STAGE_FAILS(stage=diagnosis.stage, cause=diagnosis.cause)
        if failed.stage != COLLATE:
            return
        fields = (field for sample in failed.rebuilt.samples for field in fields_of(sample))
        forms = dict.fromkeys((field.name, field.shape) for field in fields)
        for name, count in Counter(name for name, _ in forms).items():
            if count > 1:
                shapes = [shape_text(shape or ()) for each, shape in forms if each == name]
                diagnosis.add(
                    Evidence.MIXED_SHAPES(field=name, count=count, shapes=shapes),
                    Advice.ONE_SHAPE(field=name),
                )

    def _explain_failure(self, trial: Trial, failed: Attempt) -> tuple[str, index_errors.BadIndex | None]:
        """Says what failed, whoever is to blame. It returns that op's name, and any index out of range."""
        diagnosis, part, error = self._diagnosis, failed.rebuilt.part, failed.error
        diagnosis.stage = failed.stage
        if self._incident.kind != "evaluation":
            diagnosis.kind = failed.kind
        if error is None and part is not None:
            return explain_non_finite(trial, part, failed.losses, diagnosis), None
        assert error is not None
        diagnosis.cause, bad_index = Cause.of(error), index_errors.in_source(error)
        if failed.stage or part is None:
            diagnosis.add_line_of(error)
            slots = list(failed.rebuilt.read_errors)[:1] or failed.rebuilt.slots
            return failed.stage or "", bad_index or index_errors.in_stage(lambda: trial.read(slots).error)
        trace = trial.trace(part, values=self._incident.split == "train")
        op = explain_op(trace, diagnosis)
        if trace.failure is None:
            diagnosis.add_line_of(error)
        else:
            bad_index = bad_index or index_errors.in_op(trace.failure)
        explain_nan_before_error(trial, part, trace, diagnosis)
        return op, bad_index

    def _good_step(self, trial: Trial) -> Trial | None:
        """Returns a trial of the last step that trained, or before training of step 0, which has passed."""
        incident = self._incident
        if (
            incident.split != "train"
            or incident.step is None
            or not (incident.step or incident.foreseen_step)
        ):
            return None
        return replace(trial, spec=self._replay.spec(max(incident.step - 1, 0)), part=0)
