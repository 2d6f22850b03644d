"""The modules that models pickled by 0.1.0 name. Nothing imports them but `pickle`."""
