"""Memory that the client shares with a server on its own host."""
