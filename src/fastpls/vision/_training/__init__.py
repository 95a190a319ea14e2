"""Training of pose models. Inference never imports this package."""
