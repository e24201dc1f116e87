"""Programs that run in the peers' own environments, and so import nothing from the harness."""
