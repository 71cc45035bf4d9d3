"""From trained networks to a frozen model: graphs, the gate, the files and the report."""
