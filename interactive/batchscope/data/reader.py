"""Turns a `BatchSpec` into a batch: reads samples, transforms and collates them, transforms the batch."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import torch
from torch.utils.data import TensorDataset, default_collate, get_worker_info

from ..utils.heartbeat import mark, marker
from ..utils.reachable import reachable
from ..utils.sample_ref import SampleRef
from .checksum import Shapes, checksum_and_shapes
from .compose_proxy import Place, places_in
from .label_field import LabelField
from .rng import DrawCheck, derive_seed, global_states, seed_globals
from .sampler import DELETED, BatchSpec, Slot, StepSampler, indices_of
from .sources import source_of
from .stages import Context, Stage

READ, COLLATE = "read", "collate"
_MOST_DRAWS = 1000


@dataclass
class MicroBatch:
    """A micro-batch: samples that are collated, and go through the model, together."""

    data: Any
    indices: list[int]
    drawn: list[int]  # what stages mixed in through `context.draw()`
    checksum: int
    shapes: Shapes


class ReadError(Exception):
    """Says at which stage, and on which samples, its `__cause__` was raised."""

    def __init__(self, stage: str, indices: list[int], split: str) -> None:
        super().__init__(stage, indices, split)
        self.stage, self.indices, self.split = stage, indices, split


@dataclass
class Reader:
    """A data pipeline that gives the same batch for the same spec, in any process and at any time.

    It seeds the global generators, and leaves restoring them to its caller.
    """

    dataset: Any
    seed: int
    split: str = "train"
    transforms: Sequence[Stage] = ()
    collate: Callable[[list[Any]], Any] | None = None
    batch_transforms: Sequence[Stage] = ()
    order: StepSampler | None = None
    lethal: frozenset[int] = frozenset()  # samples that crashed a process, and must not be inspected
    label_field: LabelField | None = None
    # Whether the stages have been seen to draw from a global generator.
    _samples_draw: bool | None = field(default=None, init=False)
    _batch_draws: bool = field(default=False, init=False)

    def read(self, spec: BatchSpec) -> list[MicroBatch]:
        with one_thread():
            return [self.read_part(spec, slots) for slots in spec.parts]

    def read_part(
        self,
        spec: BatchSpec,
        slots: list[Slot],
        around_seeding: Callable[[], AbstractContextManager[Any]] = nullcontext,
    ) -> MicroBatch:
        """Reads one micro-batch. Outside `around_seeding`, the global generators stay as they are."""
        indices = indices_of(slots)
        if self._tensors and not spec.labels:
            rows = torch.tensor(indices)
            with suppress(IndexError, RuntimeError):  # read one by one, the error is a sample's
                data = [tensor.index_select(0, rows).contiguous() for tensor in self._tensors]
                return MicroBatch(data, indices, [], *checksum_and_shapes(data))
        if (made := self._read_unseeded(spec, slots)) is None:
            with around_seeding():
                made = self._read(spec, slots)
        data, drawn = made
        return MicroBatch(data, indices, drawn, *checksum_and_shapes(data))

    def item(self, spec: BatchSpec, index: int) -> Any:
        """Gets one sample from the dataset, before any transform."""
        if index in spec.labels and self.label_field is not None:
            return self.label_field.replace(self.dataset[index], *spec.labels[index])
        return self.dataset[index]

    def getter(self, spec: BatchSpec) -> Callable[[int], Any]:
        """Returns `item` for that batch, without the call in between where that adds nothing."""
        return partial(self.item, spec) if spec.labels else self.dataset.__getitem__

    def sample_ref(self, index: int) -> SampleRef:
        return SampleRef(index, source_of(self.dataset, index), self.split)

    @cached_property
    def batch_stages(self) -> list[Stage]:
        """The collate function and the batch transforms."""
        return [Stage(COLLATE, self.collate or default_collate, False), *self.batch_transforms]

    @cached_property
    def own_generators(self) -> list[Any]:
        """The transforms that keep a random generator of their own, as Albumentations' do."""
        return list(filter(_seeds_itself, reachable(self._users_code, until=_seeds_itself)))

    @cached_property
    def transform_locations(self) -> list[Place]:
        return places_in(self._users_code)

    @property
    def _users_code(self) -> list[Any]:
        stages = [*self.transforms, *self.batch_transforms]
        return [self.dataset, *(stage.function for stage in stages), self.collate]

    @cached_property
    def _only_stacks(self) -> bool:
        return not self.batch_transforms and self.collate in (None, default_collate)

    @property
    def _tensors(self) -> tuple[torch.Tensor, ...]:
        """The tensors of a `TensorDataset` whose rows are merely stacked, which can be done in one go."""
        is_plain = type(self.dataset) is TensorDataset and self._only_stacks and not self.transforms
        return self.dataset.tensors if is_plain else ()

    def _read_unseeded(self, spec: BatchSpec, slots: list[Slot]) -> tuple[Any, list[int]] | None:
        """Returns the batch and the indices that its stages drew, unless it takes seeds.

        The global generators are seeded only once a stage is seen to draw from them. Seeding for each sample
        costs a third of a 1 ms step, and changes nothing for stages that don't draw.
        """
        if self._samples_draw is not False or self._batch_draws:
            return None
        builder = BatchBuilder(self, spec)

        def read() -> tuple[Any, list[int]]:
            samples = builder.add_samples(slots, seeded=False).samples
            return (self._only_stacks and _stacked(samples)) or builder.batch(seeded=False), builder.drawn

        if (made := _unless_it_draws(read)) is None:
            self._samples_draw = None  # something drew, but it is not known which stage
        return made

    def _read(self, spec: BatchSpec, slots: list[Slot]) -> tuple[Any, list[int]]:
        """Reads under seeds, and notes whether the samples' or the batch's stages need them."""
        if self._samples_draw is False:
            builder = BatchBuilder(self, spec)
            if _unless_it_draws(lambda: builder.add_samples(slots, seeded=False)):
                return builder.batch(), builder.drawn
            self._samples_draw = None
        is_new = self._samples_draw is None
        builder = BatchBuilder(self, spec).add_samples(slots, watch=is_new)
        self._samples_draw = self._samples_draw or builder.drew_globally
        builder.drew_globally = False
        data = builder.batch(watch=is_new)
        self._batch_draws = self._batch_draws or builder.drew_globally
        return data, builder.drawn


def _unless_it_draws(work: Callable[[], Any]) -> Any:
    """Returns the result of `work`, or `None` if it drew from a global generator."""
    check = DrawCheck()
    try:
        result = work()
    except ReadError:
        if not check.undo_draws():
            raise
        return None
    return None if check.undo_draws() else result


def _stacked(samples: list[Any]) -> list[torch.Tensor] | None:
    """Does as `default_collate` does for tuples of tensors and integers, in half its time.

    It leaves to that any other samples, any error, and a worker's batch, which belongs in shared memory.
    """
    if set(map(type, samples)) != {tuple} or get_worker_info() is not None:
        return None
    with suppress(RuntimeError, TypeError, ValueError):
        stacked = []
        for column in zip(*samples, strict=True):
            if (kind := type(column[0])) is not int and (
                kind is not torch.Tensor or column[0].layout != torch.strided
            ):
                return None
            stacked.append(torch.tensor(column) if kind is int else torch.stack(column))
        return stacked
    return None


class BatchBuilder:
    """Builds one micro-batch, sample by sample. Subclasses hook into `read`, `apply` and `draw`."""

    def __init__(self, reader: Reader, spec: BatchSpec) -> None:
        self.reader, self.spec = reader, spec
        self.slots: list[Slot] = []
        self.samples: list[Any] = []
        self.drawn: list[int] = []
        self.drew_globally, self._split = False, reader.split.encode()
        self._depth = 0  # how many transforms lie before the stage that is running

    @property
    def indices(self) -> list[int]:
        return indices_of(self.slots)

    def read(self, index: int) -> Any:
        return self.reader.item(self.spec, index)

    def apply(self, stage: Stage, value: Any, context: Context) -> Any:
        return stage(value, context)

    def add_samples(self, slots: list[Slot], seeded: bool = True, watch: bool = False) -> "BatchBuilder":
        """Reads and transforms those samples. With `watch`, it notes whether they use a global generator."""
        reader, epoch = self.reader, self.spec.epoch
        if not (seeded or reader.transforms or reader.own_generators):
            return self._add_untransformed(slots)
        for place, index in slots:
            path = (reader.seed, reader.split, "sample", epoch, place)
            self._seed(path, seeded)
            before = global_states() if watch else None
            self.samples.append(self.sample(index, Context(path, epoch, self.draw), len(reader.transforms)))
            self.slots.append((place, index))
            self.drew_globally |= watch and before != global_states()
        return self

    def _add_untransformed(self, slots: list[Slot]) -> "BatchBuilder":
        """The fast path of `add_samples`, for samples that need neither seeds nor transforms."""
        item, mark_sample, add = self.reader.getter(self.spec), marker(self._split, READ), self.samples.append
        try:
            for _, index in slots:
                mark_sample(index)
                add(item(index))
        except Exception as error:
            raise ReadError(READ, [index], self.reader.split) from error
        self.slots += slots
        return self

    def sample(self, index: int, context: Context, depth: int) -> Any:
        """Reads a sample, and applies its first `depth` transforms."""
        name, split = READ, self._split
        try:
            mark(index, split, name)
            value = self.read(index)
            for self._depth, stage in enumerate(self.reader.transforms[:depth]):  # noqa: B020
                mark(index, split, name := stage.name)
                value = self.apply(stage, value, context)
        except ReadError:  # from a sample that this one drew
            raise
        except Exception as error:
            raise ReadError(name, [index], self.reader.split) from error
        return value

    def batch(self, seeded: bool = True, watch: bool = False) -> Any:
        """Collates the samples, and applies the batch transforms."""
        reader, name = self.reader, COLLATE
        path = (reader.seed, reader.split, "batch", self.spec.step)
        self._seed(path, seeded)
        before = global_states() if watch else None
        context = Context(path, self.spec.epoch, self.draw)
        self._depth = len(reader.transforms)
        try:
            data = list(self.samples)
            for stage in reader.batch_stages:
                mark(-1, self._split, name := stage.name)
                data = self.apply(stage, data, context)
        except ReadError:
            raise
        except Exception as error:
            raise ReadError(name, self.indices, reader.split) from error
        self.drew_globally |= watch and before != global_states()
        return data

    def _seed(self, path: tuple[int | str, ...], seeded: bool) -> None:
        if seeded:
            seed_globals(derive_seed(*path))
        for number, transform in enumerate(self.reader.own_generators):
            transform.set_random_seed(derive_seed(*path, number) >> 32)

    def draw(self, context: Context) -> Any:
        """Reads another random sample, for `Context.draw`."""
        order, depth = self.reader.order, self._depth
        for _ in range(_MOST_DRAWS):
            if order is None:
                index = int(context.rng.integers(len(self.reader.dataset)))
            else:
                index = order.pick(context.epoch, context.rng)
            if index != DELETED and index not in self.spec.skipped:
                index = self.spec.draw_replacements.get(index, index)
                self.drawn.append(index)
                try:
                    return self.sample(index, context, depth)
                finally:
                    self._depth = depth
        raise LookupError("context.draw() finds only samples that are skipped.")


def _seeds_itself(value: object) -> bool:
    return hasattr(type(value), "set_random_seed")


class one_thread:  # noqa: N801  (as `torch.no_grad`, and since a generator would take longer in each step)
    """Makes torch compute on one thread, as workers do, since a sum over several rounds differently."""

    def __enter__(self) -> None:
        self._threads = torch.get_num_threads()
        if self._threads > 1:
            torch.set_num_threads(1)

    def __exit__(self, *_: object) -> None:
        if self._threads > 1:
            torch.set_num_threads(self._threads)
