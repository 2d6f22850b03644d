"""Problems out of logs, CSV files and models, and the report on them."""
