"""Reading inputs and stores into batches of rows."""
