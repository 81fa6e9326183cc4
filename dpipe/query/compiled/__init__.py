"""Running a round through the compiled kernel."""
