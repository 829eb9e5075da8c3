"""Loading networks, naming their layers and running them fast."""
