"""From a source to shards, in two passes: read it as it comes, then write it in order."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from tami_dask.bags import Bags
from tami_dask.engine.corpus import Corpus
from tami_dask.engine.engine import Engine
from tami_dask.engine.scratch import Scratch
from tami_dask.engine.shards import Shard
from tami_dask.errors import InputError, notify
from tami_dask.ingestion.alignment import Alignment
from tami_dask.ingestion.census import Census, Existing
from tami_dask.ingestion.finishing import Finisher
from tami_dask.ingestion.grouping import from_grouped, from_scattered
from tami_dask.ingestion.label_table import LabelTable
from tami_dask.ingestion.layout import Layout
from tami_dask.ingestion.reading import Block, BlockReader, Kind
from tami_dask.ingestion.remarks import Remarks, with_messages
from tami_dask.ingestion.runs import naming_places
from tami_dask.ingestion.sources import Files, Sized, Source, tasks_of
from tami_dask.schema import Schema
from tami_dask.store.bag_store import Written
from tami_dask.text.options import TextOptions

_SMALLEST_BLOCK_BYTES = 2**20


@dataclass
class Ingestion:
    """Call `read`, and then `write`."""

    source: Source
    layout: Layout
    engine: Engine
    existing: Existing | None = None
    _remarks: Remarks = field(default_factory=Remarks)
    _saved: list[Shard] = field(default_factory=list)
    _places: dict[int, tuple[str, str]] = field(default_factory=dict)

    def read(self) -> Schema:
        existing, like = self.existing, self.layout.like
        self._census = Census(existing)
        alignment = Alignment(existing.schema if existing else None, like.n_features if like else 0)
        with self._unpacking_folder() as folder:
            self._labels = self._read_label_table(folder)
            for block in self._blocks(folder):
                alignment.add(block)
                self._census.add(block)
                self._saved.append(block.shard)
                self._places |= block.places
        if alignment.first is None:
            raise self._no_bags_error()
        self._point_out_empty_files()
        self.kind = alignment.first
        self._runs = Corpus(alignment.shards(), self._final_schema(self.kind, alignment.schema))
        if not self.kind.has_ids:
            number = partial(_numbered, existing.n_bags if existing else 0)
            self._runs = self._runs.with_positions().adapted(number)
        return self._runs.schema

    def write(self, target: Scratch) -> Iterator[Written]:
        """Errors may come up to the very end, so nothing is final before then."""
        schema, doubtful = self._runs.schema, self.kind.doubtful_columns
        # A model or a store has settled which columns are features.
        is_unsettled = self.layout.like is None and schema.n_features > 1 and any(doubtful or ())
        finisher = Finisher(schema.dtype, schema.text, self._labels, is_unsettled, target)
        finish = partial(with_messages, finisher)
        name, nbytes = self._census.largest_bag
        self.engine.require_memory(3 * nbytes, f"Bag {name!r}", "divide the bag")
        blocks, shard_bytes = (self._runs, self._saved), self.layout.shard_bytes
        if (bags := self._census.grouped_bags()) is not None:
            results = from_grouped(*blocks, bags, shard_bytes, finish, self.engine)
        else:
            text = self.layout.text_settings
            results = from_scattered(*blocks, text, shard_bytes, finish, self.engine)
        n_bags, n_labelled, suspects, example_ids = 0, 0, None, []
        with naming_places(self._places):
            for finished in self._remarks.heard(results):
                shard = finished.written.shard
                if self._labels and not n_bags:
                    example_ids = shard.column("ids")[:3].tolist()
                n_bags, n_labelled = n_bags + shard.n_bags, n_labelled + finished.n_in_label_table
                if finished.suspects is not None:
                    suspects = suspects + finished.suspects if suspects else finished.suspects
                yield finished.written
        if suspects and doubtful:
            suspects.check(self.kind.source, doubtful)
        if self._labels:
            self._labels.report(n_labelled, n_bags, example_ids)
        self._remarks.sum_up()
        if self._remarks.n_skipped and not self.kind.has_ids:
            notify(
                "These bags have no ids. They are numbered as stored, without any that was skipped."
            )

    def _blocks(self, folder: Path) -> Iterator[Block]:
        engine, layout, request = self.engine, self.layout, self.source.request
        # Each shard loads the blocks that it overlaps, so small shards want small blocks.
        block_bytes = min(max(layout.shard_bytes, _SMALLEST_BLOCK_BYTES), engine.block_bytes)
        skip = request.skip_bad_rows if request else None
        reader = BlockReader(
            layout.value_type,
            layout.sparse,
            layout.text_settings,
            skip,
            engine.scratch,
            block_bytes,
        )
        pieces = list(enumerate(self.source.pieces(engine, folder, self._remarks)))
        if request is None:
            blocks = reader.blocks(pieces)
        else:
            tasks = tasks_of((Sized(item, item[1].nbytes) for item in pieces), engine.block_bytes)
            results = engine.run(None, partial(with_messages, reader.read), tasks)
            blocks = (block for read in self._remarks.heard(results) for block in read)
        with engine.progress.stage("reading", unit="instances") as advance:
            for block in blocks:
                advance(block.n_instances)
                yield block

    @contextmanager
    def _unpacking_folder(self) -> Iterator[Path]:
        if self.source.request is None:
            yield Path()  # Bags in memory unpack nothing.
            return
        parent = self.engine.scratch.folder
        with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as name:
            if parent is not None:  # Workers may run as other users.
                Path(name).chmod(parent.stat().st_mode)
            yield Path(name)

    def _read_label_table(self, folder: Path) -> LabelTable | None:
        path, request = self.source.label_table, self.source.request
        if path is None or request is None:
            return None
        read = partial(LabelTable.read, request=request, scratch=self.engine.scratch, folder=folder)
        return next(self._remarks.heard([with_messages(read, path)]))

    def _no_bags_error(self) -> InputError:
        if self._remarks.n_skipped:
            return InputError(f"Every row of {self.source.name} is bad, so it holds no bags.")
        rows = " has no rows of data, so it" if self.source.request else ""
        return InputError(f"{self.source.name}{rows} holds no bags.")

    def _point_out_empty_files(self) -> None:
        if isinstance(self.source, Files):
            filled = {source for source, _ in self._places.values()}
            inputs = self.source.inputs
            if empty := [
                i.path for i in inputs if not {str(i.path), str(i.path.resolve())} & filled
            ]:
                more = f", nor have {len(empty) - 1:,} more files" if len(empty) > 1 else ""
                notify(f"{empty[0]} has no rows of data{more}.")

    def _final_schema(self, kind: Kind, schema: Schema) -> Schema:
        asked = self.layout.text
        if schema.text is None:
            if replace(asked, keep_text=None) != TextOptions():
                notify(f"{kind.source} holds numbers: options for text do not apply to it.")
            return schema
        if self.layout.sparse not in (None, schema.sparse):
            raise InputError(
                "Hashed text is sparse, and encoded text dense. Leave that option out."
            )
        if kind.is_raw_text:
            return schema
        wanted = asked.settings(schema.text)
        if (wanted, wanted.split) != (schema.text, schema.text.split):
            raise InputError(
                f"{kind.source} was made with {schema.text}. For other options, ingest the "
                "original files again."
            )
        return replace(
            schema, text=replace(wanted, keeps_text=wanted.keeps_text and schema.text.keeps_text)
        )


def _numbered(first: int, bags: Bags) -> Bags:
    return bags.with_columns(ids=(first + bags.columns["position"]).astype(str).astype(object))
