"""`python -m convsel`."""

from convsel.cli.main import main

if __name__ == "__main__":
    main()
