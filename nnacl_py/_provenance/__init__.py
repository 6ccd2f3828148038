"""What a model carries beside its network: its meaning, its checkpoint's files, its adapters."""
