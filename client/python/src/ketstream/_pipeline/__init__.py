"""Cuts any operation into batches and keeps them in flight, over any Transport."""
