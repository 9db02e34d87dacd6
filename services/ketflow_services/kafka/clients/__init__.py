"""The two clients behind the port, and the choice between them."""
