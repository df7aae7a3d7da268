"""Stores completed toys in an SQLite file, which stays consistent if the process is killed."""

import json
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from specmodel._utils.array_types import Floats
from specmodel.errors import AnalysisError
from specmodel.likelihood.compiled import Likelihood
from specmodel.toys.ensemble import hash_likelihood_state
from specmodel.toys.options import ToyOptions
from specmodel.toys.workers import RowFunction
from specmodel.version import __version__

COMMIT_INTERVAL_SECONDS = 1.0
VERIFIED_TOY_COUNT = 16
SCHEMA_SQL = """
    CREATE TABLE run (subject TEXT);
    CREATE TABLE toys (ensemble INT, first INT, width INT, numbers BLOB, UNIQUE (ensemble, first))
"""


class Checkpoint:
    """Ensembles are numbered in the order in which an analysis runs them."""

    def __init__(self, path: Path, likelihood: Likelihood, options: ToyOptions) -> None:
        self.path, self._last_commit_time = path, time.monotonic()
        run_metadata = {
            "version": __version__,
            "analysis": type(options).__name__,
            "model": likelihood.structure.digest,
            **options.model_dump(mode="json"),
            "data or ranges": hash_likelihood_state(likelihood),
        }
        with self._translate_errors():
            self._connection = sqlite3.connect(path.absolute(), timeout=0)
            try:
                self._lock_and_validate(run_metadata)
            except BaseException:
                self._connection.close()
                raise

    def _lock_and_validate(self, run_metadata: dict[str, object]) -> None:
        # The lock is kept to the end, so that two runs cannot write between each other's toys.
        self._connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
        if not self._connection.execute("SELECT 1 FROM sqlite_master").fetchone():
            self._connection.executescript(f"BEGIN; {SCHEMA_SQL}")
            self._connection.execute("INSERT INTO run VALUES (?)", [json.dumps(run_metadata)])
            self._connection.commit()
        stored = json.loads(self._connection.execute("SELECT subject FROM run").fetchone()[0])
        for key in run_metadata:
            if stored.get(key) != run_metadata[key]:
                raise self._create_mismatch_error(f"it differs in {key}")

    def iter_stored_rows(self, ensemble_number: int, compute_rows: RowFunction) -> Iterator[Floats]:
        """Yield the stored rows. The first are recomputed, to detect a changed user statistic."""
        query = "SELECT first, width, numbers FROM toys WHERE ensemble = ? ORDER BY first"
        with self._translate_errors():
            for first_index, column_count, blob in self._connection.execute(
                query, [ensemble_number]
            ).fetchall():
                rows = np.frombuffer(blob, "<f8").reshape(-1, column_count)
                if first_index < VERIFIED_TOY_COUNT:
                    stored = rows[: VERIFIED_TOY_COUNT - first_index]
                    recomputed = compute_rows(range(first_index, first_index + len(stored)))
                    if recomputed.shape != stored.shape or not np.allclose(
                        recomputed, stored, 1e-5, 1e-5, True
                    ):
                        raise self._create_mismatch_error("its toys give other values")
                yield rows

    def add_rows(self, ensemble_number: int, first_index: int, rows: Floats) -> None:
        with self._translate_errors():
            record = (ensemble_number, first_index, rows.shape[1], rows.astype("<f8").tobytes())
            self._connection.execute("INSERT INTO toys VALUES (?, ?, ?, ?)", record)
            if time.monotonic() > self._last_commit_time + COMMIT_INTERVAL_SECONDS:
                self._connection.commit()
                self._last_commit_time = time.monotonic()

    def close(self) -> None:
        with self._translate_errors():
            self._connection.commit()
            self._connection.close()

    def _create_mismatch_error(self, reason: str) -> AnalysisError:
        return AnalysisError(
            f"the checkpoint {self.path} belongs to another run: {reason}. "
            "Repeat that run's model and options, or name another file."
        )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            message = f"cannot use {self.path} as a checkpoint: {error}. Name another file."
            raise AnalysisError(message) from None
