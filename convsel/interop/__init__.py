"""Problems from other programs' files, and reports for people."""
