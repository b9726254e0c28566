"""What the readers of all model formats share: limits, input shapes, batches, and cutting a model short."""
