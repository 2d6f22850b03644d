"""Finding devices, and what each keeps: its queue, its programs and its scratch."""
