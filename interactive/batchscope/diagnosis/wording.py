"""Every kind of record that a diagnosis holds, with the sentence that it becomes in a `Fault`.

Calling a kind makes a record: `Evidence.STALLED(seconds=30)`. Code goes by a record's kind and facts,
never by its sentence. In a sentence, `{count:one|many}` chooses by number or by truth, and the formats
`:list`, `:shape` and `:bytes` are those of `utils/messages.py`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from string import Formatter
from typing import Any

from ..utils.messages import bytes_text, error_text, listed, shape_text, shortened

_FORMATS: dict[str, Callable[[Any], str]] = {"list": listed, "shape": shape_text, "bytes": bytes_text}


class _SentenceFormatter(Formatter):
    """Adds the formats that the sentences use."""

    def format_field(self, value: Any, spec: str) -> str:
        if "|" in spec:
            return spec.split("|")[value != 1]
        return _FORMATS[spec](value) if spec in _FORMATS else format(value, spec)


@dataclass(frozen=True)
class Record:
    """One thing that a diagnosis has found or suggests: its kind, and the facts that its sentence needs."""

    kind: "Kind"
    facts: Mapping[str, Any]

    def with_facts(self, **facts: Any) -> "Record":
        return Record(self.kind, {**self.facts, **facts})

    def __str__(self) -> str:
        return _SentenceFormatter().format(self.kind.value, **self.facts)


class Kind(Enum):
    """A kind of record. Its value is its sentence."""

    def __call__(self, **facts: Any) -> Record:
        return Record(self, facts)


class Cause(Kind):
    """What went wrong. It becomes a fault's headline."""

    ERROR = "{text}"
    NON_FINITE_LOSS = "the loss is {value}"
    NON_FINITE_TERMS = "the loss term {terms}"
    NON_FINITE_GRADIENT = "a gradient is not finite"
    NON_FINITE_BACKWARD = "the loss is finite, but the backward pass of {op} gives a gradient that is not"
    NON_FINITE_INPUT = "{cause}: {tensor} is not finite when {op} gets it"
    NON_FINITE_OP = "{cause}: {op} is the first op that is not finite"
    PRECISION = "{op} {raises:fails|is not finite} in {precision}, but the same batch passes in fp32"
    DIVERGED = "the run has diverged: {cause}"
    OUT_OF_MEMORY = "out of memory on an input of {size}"
    BATCH_SIZE = "{op} can't take a batch of {count:,} {count:sample|samples}, whichever they are"
    STAGE_FAILS = "{stage} fails: {cause}"
    FAILS_ON_SAMPLE = "{op} fails on {sample}: {cause}"
    UNREADABLE = "{sample} can't be read: {cause}"
    ID_OUT_OF_RANGE = "{sample} holds the id {value}, but {op} is {axis}"
    LABEL_OUT_OF_RANGE = "{sample} has label {value}, but the class axis in {op} has {classes} classes"
    VALUE_OUT_OF_RANGE = "{sample} holds {value} in {field}, which is out of range in {op}"
    SHAPE_MISMATCH = "{op} can't take {operands}"
    GOT_THE_MODEL = "{op} was given the model itself, not its output"
    DEVICE_MISMATCH = "{op} gets tensors on different devices: {places:list}"
    DTYPE_MISMATCH = "{op} needs {needed}, but {tensor} is {dtype}"
    NO_PROBABILITIES = "{op} needs values from 0 to 1, but {tensor} goes from {low:.4g} to {high:.4g}"
    TOO_LONG = "a sequence of {length:,} is too long: the model takes at most {most:,} positions"
    BOX_FORMAT = "the box format is wrong: the boxes are {own}, but {op} takes them for {taken}"
    OVERWRITTEN = "the backward pass of {needed_by} needs {tensor}, which {op} has since modified in place"
    EARLIER_GRAPH = (
        "the loss depends on {tensor}, which carries a graph from an earlier step or from before training"
    )
    SECOND_BACKWARD = "backward() goes a second time through the graph of {tensor}, which the first has freed"
    PROCESS_ENDED = "{process} {how}, {doing}"
    WORKER_DID_NOT_START = "a worker died as it started"
    BATCH_LOST = "the workers are idle, but their batch never came"

    @classmethod
    def of(cls, error: BaseException) -> Record:
        return cls.ERROR(text=shortened(error_text(error).partition("\n")[0], 200))


class Evidence(Kind):
    """What was seen, or was tried and with what result. It becomes one of a fault's notes."""

    # The error
    RAISED = "it raised {error}"
    RAISED_AT = "raised at {place}"
    RESUMED_EPOCH = (
        "this epoch was resumed, so it had few batches left, or none: keep its running sums in `checkpoint`"
    )
    CALLED_AT = "{op} is called at {place}"
    SQUEEZED = "squeeze() removes the batch's axis too when that has size 1: it turns {before} into {after}"
    NOT_APPLIED = "the update was not applied: weights, buffers and optimizer are as before the step"
    FORESEEN = "this was found before training began: step {step:,} would meet it"
    FORESEEN_IN_EVALUATION = "this was found before training began, by trying the evaluation"

    # The search
    SEARCH_TIMED_OUT = "the search for the cause was stopped after {seconds:.0f} s"
    SEARCH_INTERRUPTED = "the search for the cause was interrupted"
    SEARCH_FAILED = "the search for the cause failed itself, with {error}"
    NOT_REPRODUCED = "it could not be reproduced: the same batch passes now, so no sample is blamed"
    REST_PASSES = "the batch's other {rest:,} {rest:sample passes|samples pass} without {culprits:it|them}"
    EACH_PASSES = "each sample passes beside others, so none is blamed"
    OTHERS_FAIL_TOO = "no sample is to blame: others fail here too"
    REPEATED_SAMPLE = "{sample} is in the batch more than once"
    DRAWN_INTO = "it was drawn into {sample}"
    PRECISION_AT_FAULT = "the precision is at fault, not the data"
    PIPELINE_AT_FAULT = "the pipeline is at fault, not the samples that fail: skipping them is no cure"
    OTHERS_ARE_WRONG_TOO = (
        "the pipeline is wrong for all samples, also for those that raise nothing: skipping is no cure"
    )
    MANY_FAIL = "{count:,} of {tried:,} samples from all over the dataset fail in this way"
    TOO_MANY_SKIPS = "too many samples are bad: {skipped:,} are skipped, and most_skipped is {most:,}"

    # Samples and stages
    WRONG_AT_SOURCE = "it is already wrong in {source}: {state}"
    AT_SOURCE = "in {source}, {state}"
    CHANGED_BY_STAGE = "{stage} {change}"
    STATE_AT_FAILURE = "when {op} gets it, {state}"
    PASSES_WITHOUT_STAGE = "it passes if {stage} leaves it as it is"
    INDEX_OUT_OF_RANGE = "{index} is {value}, but {axis} goes from 0 to {last}"
    ONE_BASED_LABELS = (
        "the {are_ids:ids|labels} look one-based: they go from 1 to {classes:,}, "
        "and none of {seen:,} samples has a 0"
    )
    MANY_OUT_OF_RANGE = (
        "{count:,} of {read:,} samples {count:holds|hold} "
        "values in {field} that are out of range: {values:list}"
    )
    PASSES_CONVERTED = (
        "{count:,} of {tried:,} samples that were tried fail, and all pass once their boxes are converted"
    )
    PASSES_UNPADDED = (
        "each sample passes in a batch of its own: it fails once samples of different lengths are padded"
    )
    NOT_TRUNCATED = (
        "shorter sequences in {field} are padded to {length:,}, but nothing truncates a longer one"
    )
    FILE_IS_MISSING = "{call} {file}, which does not exist"
    FILE_GAVE_NOTHING = "{call} {file}, which {is_empty:is empty|it can't decode}"
    FILE_IS_EMPTY = "it is read from {file}, which is empty"
    READ_FROM = "it is read from {files:list}"
    MIXED_SHAPES = "{field} comes in {count} shapes: {shapes:list}"

    # Layers and ops
    OPERANDS = "{op} got {operands}"
    OPERAND_VALUES = "{op} got {tensor}: {values}"
    FIRST_NAN = "it gets NaN, and {op} is the first op that is not finite"
    LAYER_SETTINGS = "{layer} is set up with {settings}"
    EARLIER_OPERANDS = "in {has_trained:the last good step|a step that passes} ({step:,}) it got {shapes}"
    FIXED_OUTPUT = (
        "the output of {op} didn't follow its input: it makes {output} of {input}, "
        "and made {earlier_output} of {earlier_input}"
    )
    SIZES_THAT_WORK = "the input is {size:shape}, and the nearest sizes that work are {sizes}"
    SMALLEST_SIZE = (
        "the input is too small: it is {size:shape}, and the smallest size that works is {least:shape}"
    )
    PASSES_TRUNCATED = "the batch passes when it is truncated to {most:,}, and fails with one more"
    SAMPLES_THAT_FIT = "{count:,} {count:sample|samples} at a time fit"
    LARGE_ACTIVATION = (
        "among the largest activations: {op}, {size:bytes} for this batch "
        "({shape} for {samples:,} {samples:sample|samples})"
    )

    # The backward pass
    WRITTEN_AT = "{op} modifies it at {place}"
    FIRST_BACKWARD = "the first backward pass is at {place}"
    LIKELY_VARIABLE = (
        "it was probably kept in `{name}`, which now holds this step's tensor of that shape and op"
    )
    EARLIER_GRAPH_IS_STALE = (
        "that graph was retained, but what it has saved, such as weights, has changed since"
    )

    # Divergence
    LOSS_ROSE = "the loss rose from {before:.4g} at step {step:,} to {after:.4g}"
    LOSS_CLIMBING = "the loss has been climbing since step {step:,}: the learning rate may be too high"
    LOSS_LEAPT = (
        "the loss leapt at step {step:,}, where {sample} has a loss of {loss:.3g} even with the "
        "checkpoint's weights"
    )
    LARGEST_WEIGHT = "the largest weight is {now:.3g}, and was {then:.3g} at step {step:,}"
    PASSES_AT_CHECKPOINT = (
        "this batch is not to blame: it passes with the checkpoint at step {step:,}, which is intact"
    )
    WEIGHTS_IN_DOUBT = "it passes with the weights of step {step:,}: the newer may be at fault"

    # Watched loops
    WEIGHTS_NOT_FINITE = "the weights are no longer finite, so no replay can confirm a culprit"
    NOT_ON_THE_WAY = "it doesn't recur on the way from this batch to the loss, so no sample is blamed"
    SUSPECTS_NOT_FINITE = "the suspects are the batch's samples that are not finite themselves"

    # Processes
    PROCESS = "it was process {pid} on {host}"
    STACK_FRAME = "its stack has {function}, at {line}"
    LATER_RANKS = "after it, {count:rank|ranks} {ranks} {what}"
    MEMORY = "{figures}"
    PRINTED = "it printed: {line}"
    STALLED = "it had not moved for {seconds:g} s, which is `hang_seconds`"
    NOT_REPLAYED = "it could not be replayed: {error}"
    PASSES_IN_ISOLATION = (
        "{count:its sample passes alone|its batch passes}, in a process of its own, so no sample is blamed"
    )
    RECURS_WITH_OTHERS = "it happens again with other samples too, so none is blamed"
    RECURS_IN_ISOLATION = "it {how} in a process of its own{alone:, with no other sample|}"
    REPLAYED_ON_CPU = "the replay ran on the CPU"
    PASSES_ON_CPU = "the same batch passes on the CPU, so no sample is blamed"
    NOT_FOUND_ON_CPU = "no batch that the GPU had been given could be made to fail on the CPU"
    GPU_UNUSABLE = "the GPU can't be used again in this process, so the replay ran on the CPU"
    BACK_AT_CHECKPOINT = (
        "the run is back at its checkpoint of step {step:,}, {lost:,} {lost:step|steps} earlier"
    )
    WORKERS_RESTARTED = "new workers were started, and the run went on"
    WORKERS_KEEP_DYING = "workers have died {times} times already in {steps} steps"


class Reason(Kind):
    """Why an op gave NaN or an infinity. It becomes one of a fault's notes."""

    LOG_OF_ZERO = "it takes the log of 0, which is -inf"
    NEGATIVE_OPERAND = "it takes the {op} of a negative number ({value:.4g}), which is NaN"
    DIVISION_BY_ZERO = "it is a division by zero: {dividend:.4g}/0"
    OUTSIDE_DOMAIN = "{op} gets {value:.9g}, and is not finite outside its domain, between {low} and {high}"
    OVERFLOW = (
        "{op} overflows {dtype}, whose largest number is {most:.5g}: it gets values as large as {largest:.4g}"
    )
    ZERO_TIMES_INFINITY = "it multiplies an infinity, such as a mask's -inf, by 0, which is NaN"
    MEAN_OF_NOTHING = "it takes the mean of an empty tensor ({shape:shape}), which is 0/0"
    SPREAD_OF_ONE = "it takes the {op} of a single value, which divides by n - 1 = 0"
    ALL_IGNORED = "every target is the ignore_index ({index}), so the loss is a mean of nothing, which is 0/0"
    SUM_OF_MASKED = "it adds up values that are masked with -inf, as label smoothing does with masked logits"
    TARGET_MASKED = "a target's own class has a logit of -inf, as if masked, so its probability is 0"
    MASKED_ROW = (
        "softmax gets fully masked rows ({count:,} of {rows:,}): every "
        "position in them is -inf, which gives 0/0"
    )
    CTC_TARGET_TOO_LONG = (
        "a target is too long for CTC: its {length:,} symbols need at least {needed:,} frames, "
        "counting a blank between repeats, but its input has only {frames:,}"
    )
    INFINITE_DERIVATIVE = "{op} gets exactly {value:g}, where its derivative is infinite or undefined"
    MASKED_TOO_LATE = (
        "{op} has a NaN or an infinity in the forward pass that is masked afterwards, as by torch.where. "
        "The backward pass multiplies it by a gradient of 0, which is still NaN"
    )
    REPEATED_EIGENVALUES = (
        "the gradient of {op} divides by the gaps between its values, and is not finite if two are equal"
    )
    GRADIENT_OVERFLOW = "the gradient overflows {dtype}, whose largest number is {most:.5g}"


class Advice(Kind):
    """What the user can change in their own code, data or arguments. It becomes a line of help."""

    REMOVE_SAMPLE = "fix it, or leave it out of the dataset, and run the loop again"
    SQUEEZE_ONE_AXIS = "tell squeeze which axis to remove, as in squeeze(-1), or use flatten(1)"
    ONE_SHAPE = "bring {field} to one shape in a transform, or give a `collate` that pads it"
    ENLARGE_EMBEDDING = (
        "the embedding is too small for ids above {last:,}: give it at least {rows:,} rows, or fix the ids"
    )
    FIX_IDS = "ids must be from 0 to {last}: enlarge the embedding, or fix the ids"
    MORE_CLASSES = (
        "the labels need at least {needed:,} classes, but there are only "
        "{size:,}: add outputs, or fix the labels"
    )
    RENUMBER = "the labels take {count:,} distinct values: map them to the numbers from 0 to {last:,}"
    IGNORE_INDEX = "if {value} marks what has no label, give the loss ignore_index={value}"
    CONVERT_BOXES = "convert {field} to {taken}, or declare the format that they have"
    CHECK_PADDING = "check how the batch is padded: the padding value, the mask and the lengths"
    FIX_PIPELINE = "change {op}, or the stages before it, so that it takes such samples"
    SUBTRACT_ONE = (
        "subtract 1 from every label, or add a class if 0 stands for the background: "
        "to skip these samples would lose a whole class"
    )
    FOLLOW_INPUT = "make the output size of {op} follow its input{settings}"
    RESIZE = "resize or pad the input to multiples of {stride}"
    RESIZE_OR_REBUILD = "resize the input to {size:shape}, or build the model for the size that it has"
    PAD = "resize or pad the input to at least {least:shape}"
    TRUNCATE = "truncate every sequence to a max length of {most:,}, or give the model more positions"
    TRUNCATE_TOO = "truncate every sequence to {length:,} as well, as a tokenizer does with truncation=True"
    TAKE_LOGITS = "apply a sigmoid first, or better, use binary_cross_entropy_with_logits"
    SCALE_TARGETS = "bring the targets to between 0 and 1, as by dividing a mask by 255"
    WIDER_TYPE = "scale the values down, or compute that part in float32 or bfloat16"
    OUT_OF_PLACE = "write it out of place, as in `x = x + y` for `x += y`, or work on a .clone()"
    LAYER_OUT_OF_PLACE = "give {layer} inplace=False"
    STEP_AFTER_BACKWARD = (
        "call optimizer.step() only after every backward() that needs those weights, "
        "or run the forward pass again after it"
    )
    DETACH_STATE = (
        "detach() it before the next step uses it; or, if gradients are to flow "
        "through it, compute it anew in each step"
    )
    DETACH_DATA = "compute the dataset's tensors under torch.no_grad(), or detach() them"
    ONE_BACKWARD = (
        "detach() it for the loss that is not to train what made it; or add "
        "the losses, and call backward() once"
    )
    SAFE_LOG = "clamp its input to a small minimum, or use a form that takes logits, such as log_softmax"
    KEEP_POSITIVE = "see why {op} gets a negative number, and clamp it if that is only rounding"
    ADD_EPSILON = "keep {op} away from 0 with a small epsilon, or with clamp(min=…)"
    CLAMP = "clamp the input of {op} to just inside {low} and {high}"
    STABLE_EXP = "subtract the maximum before exp, or use logsumexp, log_softmax or softplus"
    FINITE_MASK = "mask with a large finite number in place of -inf, or keep the masked values out of it"
    GUARD_EMPTY = "sum the loss and divide by a count of at least 1, so that an empty selection gives 0"
    NO_CORRECTION = "give it correction=0, or make sure of two values"
    UNMASK_ROW = (
        "leave each row one position that is not masked, such as its own, and "
        "check that the mask is not inverted"
    )
    MORE_FRAMES = (
        "downsample less or widen the input, so that there are more frames; "
        "or give the loss zero_infinity=True"
    )
    MASK_INPUT = "replace those values with safe ones before {op}, and not only after it"
    LOSS_SIGNATURE = "the loss is called with the model and a batch: {example}"
    CAST = "convert it with {cast}"
    SMALLER_BATCH = "lower the batch size to {size}, and accumulate gradients if you need the larger one"
    SMALLER_INPUT = "not even one sample fits: lower the input size, or take a smaller model"
    DROP_LAST = "give the loader drop_last=True"
    CHECK_OTHER_LOADER = (
        "it came from another DataLoader, as for validation: bs.check(dataset) names the sample"
    )
    GIVE_LOSS = "{message}"
    NO_COMPILE = "replays are not compiled, so try without compile=True"
    SWAP_STALE = "{name} has been edited, but the task still holds the old one. Swap it: {code}"
    CHECK_BATCH_SIZE = "if the task takes only some batch sizes, give bs.check the one as `batch_size=`"
    NO_WORKERS = "a batch may not fit into shared memory, or can't be pickled: try workers=0"
    SIGKILL = "SIGKILL most often comes from the out-of-memory killer: try fewer workers, or a smaller batch"
    SIGBUS = "SIGBUS most often means that shared memory is full: try fewer workers, or a larger --shm-size"
    INTERRUPT_TWICE = "it is left to go on: interrupt twice to abandon the step"
    CHILD_PROCESS = "give Run processes=1: a crash then spares the kernel, and is replayed to find its cause"
    RESTART_JOB = "start the job again with resume=True"
    RESTART_KERNEL = (
        "restart the kernel, and give Run folder={folder!r}, resume=True. "
        "That goes back to step {step:,}, and costs {lost:,} {lost:step|steps}"
    )


class Action(Kind):
    """A call on the run that gets it going again, or that it has made itself. Not every loop offers it."""

    SKIP = "run.skip() sets {count:it|them} aside"
    SKIP_ALWAYS = 'or give bs.watch on_fault="skip", which goes past any such sample'
    SKIPPED = "skipped, and the run went on"
    SKIP_AND_REWIND = "run.skip({indices}); run.rewind() goes back there without it"
    REWIND = "run.rewind(lr={lr:.3g}) goes back there with a tenth of the learning rate"
    SET_FP32 = 'run.set(precision="fp32"), or run that part under torch.autocast(…, enabled=False)'
    SET_MICRO_BATCH = "run.set(micro_batch={size}) keeps the batch size, and accumulates its gradients"
    SET_LEAST_BATCH = "run.set(least_batch={size}) fills a shorter batch up with other samples"
    FILLED_BATCH = "skips left it so short: from here on, such a batch is filled up to {size}"
    TRAIN = "then run.train() carries on"
    SKIP_PREFLIGHT = "then run.train(); or give Run preflight=False"
    RUN_AGAIN = (
        "after {has_options:that, or once the cause is fixed|fixing the cause}, run the loop again with "
        "resume=True, and it carries on from step {step:,}"
    )
    RETRY = (
        "after {has_options:that, or once the cause is fixed|fixing the cause}, "
        "run.train() carries on{has_crashed:| from this step}"
    )
