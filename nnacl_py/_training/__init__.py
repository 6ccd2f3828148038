"""The trainer, losses, optimizers and schedules."""
