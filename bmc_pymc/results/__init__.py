"""What the estimators return, and what can be worked out from that without a model."""
