"""Cut a dataset, and keep what describes it true."""
