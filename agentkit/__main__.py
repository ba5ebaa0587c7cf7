"""`python -m agentkit`."""

from agentkit.cli import main

raise SystemExit(main())
