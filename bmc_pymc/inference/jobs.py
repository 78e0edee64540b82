"""Running independent pieces of work here or on an executor, and keeping the finished ones."""

import hashlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from bmc_pymc.errors import BMCError
from bmc_pymc.inference.progress import progress
from bmc_pymc.inference.runtime import quiet
from bmc_pymc.storage.files import load, save

type Folder = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Job:
    work: Callable[[], Any]
    identity: Callable[[], object]
    """Everything that the result depends on, as an object with an exact repr. Only a checkpoint asks for it.
    """


def stream(root: np.random.SeedSequence, *labels: object) -> np.random.Generator:
    """A generator that depends on the labels alone, not on the order of the work or on who does it."""
    digest = hashlib.sha256(repr(labels).encode()).digest()
    return np.random.default_rng(np.random.SeedSequence(root.entropy, spawn_key=tuple(digest[:16])))


def seed_identity(random_seed: object, root: np.random.SeedSequence) -> object:
    """Without a seed, any earlier run's result will do."""
    return None if random_seed is None else root.entropy


def run_jobs(
    jobs: Sequence[Job], description: str, *, executor: Executor | None, checkpoint: Folder, progressbar: bool
) -> list[Any]:
    """The jobs' results, in order."""
    if executor is not None and not callable(getattr(executor, "submit", None)):
        raise BMCError(f"executor={executor!r:.80}: give a concurrent.futures.Executor, or None.")
    paths = [_path(checkpoint, job) for job in jobs]
    results = {number: load(path) for number, path in enumerate(paths) if path and path.exists()}
    pending = [number for number in range(len(jobs)) if number not in results]
    futures: dict[Future, int] = {}
    with progress(description, len(pending), shown=progressbar) as advance:
        try:
            if executor is None:
                finished = ((number, _perform(jobs[number].work)) for number in pending)
            else:
                # The standard library's pickle cannot carry a PyMC model.
                futures = {executor.submit(_perform, cloudpickle.dumps(jobs[n].work)): n for n in pending}
                finished = ((futures[future], future.result()) for future in as_completed(futures))
            for number, result in finished:
                results[number] = result
                if path := paths[number]:
                    save(result, path)
                advance()
        finally:
            for future in futures:
                future.cancel()
    return [results[number] for number in range(len(jobs))]


def _perform(work: Callable[[], Any] | bytes) -> Any:
    with quiet():
        return (cloudpickle.loads(work) if isinstance(work, bytes) else work)()


def _path(checkpoint: Folder, job: Job) -> Path | None:
    if checkpoint is None:
        return None
    try:
        Path(checkpoint).mkdir(parents=True, exist_ok=True)
    except (OSError, TypeError) as error:
        raise BMCError(
            f"checkpoint={checkpoint!r}: give a folder that you can write to ({error})."
        ) from error
    with quiet():
        return Path(checkpoint) / f"{hashlib.sha256(repr(job.identity()).encode()).hexdigest()[:32]}.nc"
