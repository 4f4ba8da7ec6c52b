"""The host behind the address "local": the server's runtime, as a library in this process."""
