"""Error bars for what is measured from a result: the means of labels, or any function."""
