"""A module or a package for each job. These join the stages, and print nothing but progress."""
