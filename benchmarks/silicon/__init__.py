"""Published kernels, rebuilt in the language, to hold simulated time against measurements of real chips."""
