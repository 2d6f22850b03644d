"""Running a layer stage by stage, with its buffers laid open."""
