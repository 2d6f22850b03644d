"""The interface in the style of Arm Compute Library: `configure`, `run` and the queries."""
