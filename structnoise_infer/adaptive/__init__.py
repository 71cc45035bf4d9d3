"""How a model that knows no detector adapts to one file: its survey, its darks and its audit."""
