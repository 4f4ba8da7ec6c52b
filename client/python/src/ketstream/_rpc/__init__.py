"""The gRPC calls and doorbells that carry batches to a server, and their replies back."""
