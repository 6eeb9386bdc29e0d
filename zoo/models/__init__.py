"""A model in memory and on disk: its folder, migrations, export and the Hub."""
