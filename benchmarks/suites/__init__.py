"""One module for each benchmark, with `run_suite(context) -> Iterator[Row]`."""
