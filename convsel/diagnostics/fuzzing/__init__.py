"""The parts of the fuzzer: drawing problems, running a layer of them, and the result."""
