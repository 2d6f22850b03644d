"""The methods. Each is a stateless module that turns a problem into plans, which are plain data."""
