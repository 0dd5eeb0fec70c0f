"""Entry point of `python -m sarsynth.cli`."""

from sarsynth.cli.main import main

main()
