"""Chains in other programs' formats."""
