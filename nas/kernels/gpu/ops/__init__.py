"""One module for each primitive: a host function that builds the jobs, and its forward and backward kernels."""
