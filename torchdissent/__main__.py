"""Makes `python -m torchdissent` run the `dissent` command."""

from service.cli.app import main

main()
