"""Handing nutpie a density as machine code. This is the only use of its undocumented names."""

import threading
from contextlib import suppress
from typing import Any

import numpy as np

from bmc_pymc.backend.interleaving import run_in_threads
from bmc_pymc.backend.kernel import Kernel
from bmc_pymc.backend.native import sampler_callbacks
from bmc_pymc.errors import UnreliableEstimateError

_POLL_SECONDS = 0.003
_STATISTICS = ("diverging", "energy", "depth", "n_steps", "step_size", "mean_tree_accept", "maxdepth_reached")


def sample_nuts(
    kernel: Kernel, table: np.ndarray, terms: np.ndarray, starts: np.ndarray, draws: int, **options: Any
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the draws in the coordinates of the flow with these arrays, and their statistics by chain.

    Each chain starts at a random row of ``starts``. The ``options`` go to `nutpie.sample`.
    """
    # nutpie imports all of ArviZ and Matplotlib, which calls that run no NUTS should not wait for.
    import nutpie
    import pyarrow
    from nutpie.compile_pymc import CompiledPyMCModel

    evaluate, keep = sampler_callbacks()
    size = len(table)
    model = CompiledPyMCModel(
        compiled_logp_func=evaluate,
        compiled_expand_func=keep,
        initial_point_func=lambda seed: starts[seed % len(starts)].copy(),
        user_data=kernel.header(table, terms),
        shared_data={},
        shared_var_keys={},
        n_expanded=size,
        shape_info=(["z"], [slice(size)], [(size,)]),
        logp_func=(kernel, table, terms),
        expand_func=None,
        dims={},
        _n_dim=size,
        _shapes={"z": (size,)},
        _coords={},
    )
    # A blocking call would swallow Ctrl-C and return the draws so far.
    sampler = nutpie.sample(
        model, draws=draws, progress_bar=False, return_raw_trace=True, blocking=False, **options
    )
    try:
        _wait_for(sampler)
        batches, records = sampler.wait().get_arrow_trace()
    except BaseException as error:
        # A panic in Rust, as on an overflow, is no Exception and has no class that could be imported.
        if not isinstance(error, RuntimeError) and type(error).__name__ != "PanicException":
            sampler.cancel()
            raise
        cause = str(error).partition("\n")[0]
        raise UnreliableEstimateError(
            f"NUTS could not run ({cause}). Check the model with model.debug()."
        ) from error

    def column(tables: list, name: str) -> list:
        return [pyarrow.array(table.column(name))[-draws:] for table in tables]

    z = np.concatenate([values.flatten().to_numpy() for values in column(batches, "z")]).reshape(-1, size)
    statistics = {name: np.array([c.to_numpy(False) for c in column(records, name)]) for name in _STATISTICS}
    errors = np.array([c.to_numpy(False) for c in column(records, "divergence_energy_error")])
    statistics["diverging"] &= np.isfinite(errors)
    return z, statistics


def _wait_for(sampler: Any) -> None:
    """Let other fits go on meanwhile. Each question to the sampler blocks, so another thread asks them."""
    abandoned, asking = threading.Event(), threading.Lock()

    def ask_until_finished() -> None:
        with asking:
            while not abandoned.wait(_POLL_SECONDS):
                # nutpie 0.16 raises this where it means False.
                with suppress(TimeoutError):
                    if sampler.is_finished:
                        return

    try:
        run_in_threads([ask_until_finished])
    finally:
        abandoned.set()
        # The sampler must not be cancelled while the other thread is using it.
        with asking:
            pass
