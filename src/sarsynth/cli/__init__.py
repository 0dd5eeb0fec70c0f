"""The `sarsynth` command-line interface, a client of the REST API."""
