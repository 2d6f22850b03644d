"""OpenCL C sources: a folder per method, and the headers they share."""
