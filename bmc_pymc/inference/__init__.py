"""Samplers and estimators."""
