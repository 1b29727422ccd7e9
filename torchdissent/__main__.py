"""`python -m torchdissent` is `dissent`."""

from service.cli.app import main

main()
