"""The `cnnviz` command: Typer commands and all terminal output. Importing it skips torch."""
