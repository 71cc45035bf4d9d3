"""How a model that knows no detector adapts to one file: its spectra, and the filters made from them."""
