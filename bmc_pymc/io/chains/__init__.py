"""Readers for the chains of Cobaya, CosmoMC and GetDist, MontePython and CosmoSIS."""

from bmc_pymc.io.chains.reader import read_chain

__all__ = ["read_chain"]
