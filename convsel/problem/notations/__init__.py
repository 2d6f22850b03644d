"""oneDNN's and MIOpenDriver's ways to write one problem, read into plain fields."""
