"""Run layers on hardware that multiplies matrices."""
