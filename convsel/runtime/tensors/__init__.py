"""Arrays on the host and on devices, and moving data between them."""
