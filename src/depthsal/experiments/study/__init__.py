"""The `reproduce` command's study: a paper's model and its ablations, trained and compared."""
